// (X - mean) / sqrt(variance + 1e-5) * gain + bias along each row, tensor semantics
#full = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#vector = affine_map<(i) -> (i)>
func.func @layer_norm(%X: tensor<384x256xf32>, %gain: tensor<256xf32>, %bias: tensor<256xf32>) -> tensor<384x256xf32> {
  %zero = arith.constant 0.0 : f32
  %count = arith.constant 256.0 : f32
  %epsilon = arith.constant 1.0e-5 : f32
  %ev = tensor.empty() : tensor<384xf32>
  %em = tensor.empty() : tensor<384x256xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%ev : tensor<384xf32>) -> tensor<384xf32>
  %sum = linalg.generic {indexing_maps = [#full, #row], iterator_types = ["parallel", "reduction"]}
      ins(%X : tensor<384x256xf32>) outs(%zeros : tensor<384xf32>) {
  ^bb0(%x: f32, %s: f32):
    %r = arith.addf %s, %x : f32
    linalg.yield %r : f32
  } -> tensor<384xf32>
  %mean = linalg.generic {indexing_maps = [#vector, #vector], iterator_types = ["parallel"]}
      ins(%sum : tensor<384xf32>) outs(%ev : tensor<384xf32>) {
  ^bb0(%s: f32, %o: f32):
    %r = arith.divf %s, %count : f32
    linalg.yield %r : f32
  } -> tensor<384xf32>
  %centred = linalg.generic {indexing_maps = [#full, #row, #full], iterator_types = ["parallel", "parallel"]}
      ins(%X, %mean : tensor<384x256xf32>, tensor<384xf32>) outs(%em : tensor<384x256xf32>) {
  ^bb0(%x: f32, %m: f32, %o: f32):
    %r = arith.subf %x, %m : f32
    linalg.yield %r : f32
  } -> tensor<384x256xf32>
  %squares = linalg.generic {indexing_maps = [#full, #row], iterator_types = ["parallel", "reduction"]}
      ins(%centred : tensor<384x256xf32>) outs(%zeros : tensor<384xf32>) {
  ^bb0(%x: f32, %s: f32):
    %p = arith.mulf %x, %x : f32
    %r = arith.addf %s, %p : f32
    linalg.yield %r : f32
  } -> tensor<384xf32>
  %scale = linalg.generic {indexing_maps = [#vector, #vector], iterator_types = ["parallel"]}
      ins(%squares : tensor<384xf32>) outs(%ev : tensor<384xf32>) {
  ^bb0(%s: f32, %o: f32):
    %variance = arith.divf %s, %count : f32
    %padded = arith.addf %variance, %epsilon : f32
    %r = math.rsqrt %padded : f32
    linalg.yield %r : f32
  } -> tensor<384xf32>
  %out = linalg.generic {indexing_maps = [#full, #row, #column, #column, #full], iterator_types = ["parallel", "parallel"]}
      ins(%centred, %scale, %gain, %bias : tensor<384x256xf32>, tensor<384xf32>, tensor<256xf32>, tensor<256xf32>) outs(%em : tensor<384x256xf32>) {
  ^bb0(%x: f32, %s: f32, %g: f32, %b: f32, %o: f32):
    %normal = arith.mulf %x, %s : f32
    %scaled = arith.mulf %normal, %g : f32
    %r = arith.addf %scaled, %b : f32
    linalg.yield %r : f32
  } -> tensor<384x256xf32>
  func.return %out : tensor<384x256xf32>
}
