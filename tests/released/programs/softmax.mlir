// Row softmax, tensor semantics: max, exp(x - max), sum, divide
#full = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func @softmax(%X: tensor<256x384xf32>) -> tensor<256x384xf32> {
  %zero = arith.constant 0.0 : f32
  %ninf = arith.constant 0xFF800000 : f32
  %ev = tensor.empty() : tensor<256xf32>
  %em = tensor.empty() : tensor<256x384xf32>
  %m0 = linalg.fill ins(%ninf : f32) outs(%ev : tensor<256xf32>) -> tensor<256xf32>
  %max = linalg.generic {indexing_maps = [#full, #row], iterator_types = ["parallel", "reduction"]}
      ins(%X : tensor<256x384xf32>) outs(%m0 : tensor<256xf32>) {
  ^bb0(%x: f32, %m: f32):
    %r = arith.maximumf %m, %x : f32
    linalg.yield %r : f32
  } -> tensor<256xf32>
  %exp = linalg.generic {indexing_maps = [#full, #row, #full], iterator_types = ["parallel", "parallel"]}
      ins(%X, %max : tensor<256x384xf32>, tensor<256xf32>) outs(%em : tensor<256x384xf32>) {
  ^bb0(%x: f32, %m: f32, %o: f32):
    %d = arith.subf %x, %m : f32
    %r = math.exp %d : f32
    linalg.yield %r : f32
  } -> tensor<256x384xf32>
  %s0 = linalg.fill ins(%zero : f32) outs(%ev : tensor<256xf32>) -> tensor<256xf32>
  %sum = linalg.generic {indexing_maps = [#full, #row], iterator_types = ["parallel", "reduction"]}
      ins(%exp : tensor<256x384xf32>) outs(%s0 : tensor<256xf32>) {
  ^bb0(%x: f32, %s: f32):
    %r = arith.addf %s, %x : f32
    linalg.yield %r : f32
  } -> tensor<256xf32>
  %out = linalg.generic {indexing_maps = [#full, #row, #full], iterator_types = ["parallel", "parallel"]}
      ins(%exp, %sum : tensor<256x384xf32>, tensor<256xf32>) outs(%em : tensor<256x384xf32>) {
  ^bb0(%x: f32, %s: f32, %o: f32):
    %r = arith.divf %x, %s : f32
    linalg.yield %r : f32
  } -> tensor<256x384xf32>
  func.return %out : tensor<256x384xf32>
}
