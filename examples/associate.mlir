// (A B) C -> A (B C), for matrices of any sizes. On floats it holds up to rounding.
!m = tensor<?x?xf32>

func.func @associate.before(%a: !m, %b: !m, %c: !m) -> !m {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %a, %c0 : !m
  %inner = tensor.dim %b, %c1 : !m
  %columns = tensor.dim %c, %c1 : !m
  %ab_empty = tensor.empty(%rows, %inner) : !m
  %ab_zero = linalg.fill ins(%zero : f32) outs(%ab_empty : !m) -> !m
  %ab = linalg.matmul ins(%a, %b : !m, !m) outs(%ab_zero : !m) -> !m
  %r_empty = tensor.empty(%rows, %columns) : !m
  %r_zero = linalg.fill ins(%zero : f32) outs(%r_empty : !m) -> !m
  %r = linalg.matmul ins(%ab, %c : !m, !m) outs(%r_zero : !m) -> !m
  return %r : !m
}

func.func @associate.after(%a: !m, %b: !m, %c: !m) -> !m {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %a, %c0 : !m
  %inner = tensor.dim %b, %c0 : !m
  %columns = tensor.dim %c, %c1 : !m
  %bc_empty = tensor.empty(%inner, %columns) : !m
  %bc_zero = linalg.fill ins(%zero : f32) outs(%bc_empty : !m) -> !m
  %bc = linalg.matmul ins(%b, %c : !m, !m) outs(%bc_zero : !m) -> !m
  %r_empty = tensor.empty(%rows, %columns) : !m
  %r_zero = linalg.fill ins(%zero : f32) outs(%r_empty : !m) -> !m
  %r = linalg.matmul ins(%a, %bc : !m, !m) outs(%r_zero : !m) -> !m
  return %r : !m
}
