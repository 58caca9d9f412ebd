// O += conv(I, W): NHWC input, HWCF 3x3 filter, stride 1, no padding
func.func @conv2d(%I: memref<1x30x30x128xf32>, %W: memref<3x3x128x128xf32>, %O: memref<1x28x28x128xf32>) {
  linalg.conv_2d_nhwc_hwcf {dilations = dense<1> : tensor<2xi64>, strides = dense<1> : tensor<2xi64>}
    ins(%I, %W : memref<1x30x30x128xf32>, memref<3x3x128x128xf32>) outs(%O : memref<1x28x28x128xf32>)
  func.return
}
