// C = 1.5 A * B + 0.5 C as an imperfect nest of affine loops, M x N x K = 300 x 330 x 20
func.func @gemm_affine(%A: memref<300x20xf32>, %B: memref<20x330xf32>, %C: memref<300x330xf32>) {
  %alpha = arith.constant 1.5 : f32
  %beta = arith.constant 0.5 : f32
  affine.for %i = 0 to 300 {
    affine.for %j = 0 to 330 {
      %c = affine.load %C[%i, %j] : memref<300x330xf32>
      %scaled = arith.mulf %c, %beta : f32
      affine.store %scaled, %C[%i, %j] : memref<300x330xf32>
    }
    affine.for %k = 0 to 20 {
      affine.for %j = 0 to 330 {
        %a = affine.load %A[%i, %k] : memref<300x20xf32>
        %b = affine.load %B[%k, %j] : memref<20x330xf32>
        %c = affine.load %C[%i, %j] : memref<300x330xf32>
        %scaled = arith.mulf %alpha, %a : f32
        %p = arith.mulf %scaled, %b : f32
        %s = arith.addf %c, %p : f32
        affine.store %s, %C[%i, %j] : memref<300x330xf32>
      }
    }
  }
  func.return
}
