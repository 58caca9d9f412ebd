// A product whose sizes are known only when it is called
!m = memref<?x?xf32>
func.func @dynamic(%A: !m, %B: !m, %C: !m) {
  linalg.matmul ins(%A, %B : !m, !m) outs(%C : !m)
  func.return
}
