!triple = !llvm.struct<(i64, i64, i64)>
#aligned = 8 : i64

llvm.func @sum(!llvm.ptr {llvm.byval = !triple, llvm.align = #aligned}) -> i64
llvm.func @make(%out: !llvm.ptr {llvm.sret = !triple}, %small: i8 {llvm.signext})
llvm.func @narrow(i16 {llvm.zeroext}) -> (i8 {llvm.signext})
llvm.func @print(!llvm.ptr, ...) -> i32
llvm.mlir.global internal constant @words("%p // ^bb #aligned\00") {addr_space = 0 : i32}
llvm.mlir.global private @table(dense_resource<table> : tensor<2xi8>) {alignment = 16 : i64} : !llvm.array<2 x i8>

llvm.func @entry(%p: !llvm.ptr {llvm.noalias}, %i: i64, %c: i1, %x: f32) -> i64 attributes {no_inline} {
  %one = llvm.mlir.constant(1 : i64) : i64
  %at = llvm.getelementptr inbounds %p[%i, 1] // the second member
      : (!llvm.ptr, i64) -> !llvm.ptr, !triple
  %room = llvm.alloca %one x !triple {alignment = 64 : i64} : (i64) -> !llvm.ptr
  %word = llvm.load %at {alignment = 4 : i64, nontemporal} : !llvm.ptr -> i64
  llvm.store %word, %room {alignment = 8 : i64} : i64, !llvm.ptr
  %twice = llvm.add %word, %word overflow<nsw, nuw> : i64
  %half = llvm.udiv exact %twice, %i : i64
  %low = llvm.trunc %half overflow<nsw> : i64 to i8
  %square = llvm.fmul %x, %x {fastmathFlags = #llvm.fastmath<nnan, contract>} : f32
  llvm.call @make(%room, %low) : (!llvm.ptr, i8) -> ()
  llvm.cond_br %c, ^done(%half : i64), ^more
^more:
  %r = llvm.call tail @sum(%p) : (!llvm.ptr) -> i64
  llvm.br ^done(%r : i64)
^done(%result: i64):
  llvm.return %result : i64
}

func.func @among_ours(%p: !llvm.ptr, %n: index, %i: i64, %a: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %k = %c0 to %n step %c1 {
    %sum:2 = arith.addui_extended %i, %i : i64, i1
    %at = llvm.getelementptr inbounds %p[%sum#0] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    %plain = llvm.getelementptr %p[%sum#0] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    llvm.store %at, %plain : !llvm.ptr, !llvm.ptr
  }
  %b = tosa.clamp %a {min_val = 0.0 : f32, max_val = 6.0 : f32} : (tensor<4xf32>) -> tensor<4xf32>
  return %b : tensor<4xf32>
}

{-# dialect_resources: { builtin: { table: "0x010000000709" } } #-}
