// Several functions whose ops have the same names, with loop nests beside linalg ops
!m = memref<256x384xf32>
func.func @first(%A: !m, %B: !m, %C: !m, %D: !m) {
  affine.for %i = 0 to 256 {
    affine.for %j = 0 to 384 {
      %a = affine.load %A[%i, %j] : !m
      %square = arith.mulf %a, %a : f32
      affine.store %square, %B[%i, %j] : !m
    }
  }
  linalg.add ins(%A, %B : !m, !m) outs(%C : !m)
  linalg.add ins(%B, %C : !m, !m) outs(%D : !m)
  func.return
}

func.func @second(%A: !m, %B: !m, %C: !m) {
  linalg.add ins(%A, %A : !m, !m) outs(%B : !m)
  affine.for %i = 0 to 256 {
    affine.for %j = 0 to 384 {
      %b = affine.load %B[%i, %j] : !m
      %negated = arith.negf %b : f32
      affine.store %negated, %C[%i, %j] : !m
    }
  }
  func.return
}
