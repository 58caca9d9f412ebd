// B = A^T
func.func @transpose(%A: memref<4096x2560xf32>, %B: memref<2560x4096xf32>) {
  linalg.transpose ins(%A : memref<4096x2560xf32>) outs(%B : memref<2560x4096xf32>) permutation = [1, 0]
  func.return
}
