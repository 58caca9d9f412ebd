// B = A^T
func.func @transpose(%A: memref<3000x2500xf32>, %B: memref<2500x3000xf32>) {
  linalg.transpose ins(%A : memref<3000x2500xf32>) outs(%B : memref<2500x3000xf32>) permutation = [1, 0]
  func.return
}
