// The lower triangle of A becomes L, where A = L L'.
func.func @cholesky(%A: memref<600x600xf64>) {
  affine.for %i = 0 to 600 {
    affine.for %j = 0 to affine_map<(i) -> (i)>(%i) {
      affine.for %k = 0 to affine_map<(j) -> (j)>(%j) {
        %ik = affine.load %A[%i, %k] : memref<600x600xf64>
        %jk = affine.load %A[%j, %k] : memref<600x600xf64>
        %old = affine.load %A[%i, %j] : memref<600x600xf64>
        %product = arith.mulf %ik, %jk : f64
        %new = arith.subf %old, %product : f64
        affine.store %new, %A[%i, %j] : memref<600x600xf64>
      }
      %rest = affine.load %A[%i, %j] : memref<600x600xf64>
      %pivot = affine.load %A[%j, %j] : memref<600x600xf64>
      %ratio = arith.divf %rest, %pivot : f64
      affine.store %ratio, %A[%i, %j] : memref<600x600xf64>
    }
    affine.for %k = 0 to affine_map<(i) -> (i)>(%i) {
      %ik = affine.load %A[%i, %k] : memref<600x600xf64>
      %old = affine.load %A[%i, %i] : memref<600x600xf64>
      %square = arith.mulf %ik, %ik : f64
      %new = arith.subf %old, %square : f64
      affine.store %new, %A[%i, %i] : memref<600x600xf64>
    }
    %rest = affine.load %A[%i, %i] : memref<600x600xf64>
    %root = math.sqrt %rest : f64
    affine.store %root, %A[%i, %i] : memref<600x600xf64>
  }
  return
}
