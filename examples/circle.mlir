// How many of the points (x[i], y[i]) lie inside the unit circle.
func.func @inside(%x: memref<65536xf32>, %y: memref<65536xf32>) -> i32 {
  %none = arith.constant 0 : i32
  %one = arith.constant 1.0 : f32
  %count = affine.for %i = 0 to 65536 iter_args(%so_far = %none) -> i32 {
    %a = affine.load %x[%i] : memref<65536xf32>
    %b = affine.load %y[%i] : memref<65536xf32>
    %aa = arith.mulf %a, %a : f32
    %bb = arith.mulf %b, %b : f32
    %square = arith.addf %aa, %bb : f32
    %distance = math.sqrt %square : f32
    %is_inside = arith.cmpf olt, %distance, %one : f32
    %hit = arith.extui %is_inside : i1 to i32
    %more = arith.addi %so_far, %hit : i32
    affine.yield %more : i32
  }
  return %count : i32
}
