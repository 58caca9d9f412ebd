// C += A B
func.func @matmul(%A: memref<600x400xf32>, %B: memref<400x768xf32>, %C: memref<600x768xf32>) {
  linalg.matmul ins(%A, %B : memref<600x400xf32>, memref<400x768xf32>) outs(%C : memref<600x768xf32>)
  func.return
}
