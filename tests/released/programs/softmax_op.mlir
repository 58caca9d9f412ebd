// linalg.softmax, and an op that reads its result
func.func @softmax_op(%X: tensor<256x384xf32>) -> tensor<256x384xf32> {
  %e = tensor.empty() : tensor<256x384xf32>
  %p = linalg.softmax dimension(1) ins(%X : tensor<256x384xf32>) outs(%e : tensor<256x384xf32>) -> tensor<256x384xf32>
  %e1 = tensor.empty() : tensor<256x384xf32>
  %w = linalg.mul ins(%p, %X : tensor<256x384xf32>, tensor<256x384xf32>) outs(%e1 : tensor<256x384xf32>) -> tensor<256x384xf32>
  func.return %w : tensor<256x384xf32>
}
