// Four steps of the heat equation on a 4 x 4 x 16 grid. u and v swap after each step.
!field = !stencil.field<[-1,5]x[-1,5]x[-1,17]xf32>
!temp = !stencil.temp<?x?x?xf32>
func.func @heat(%u0: !field, %v0: !field) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %steps = arith.constant 4 : index
  %end:2 = scf.for %t = %c0 to %steps step %c1 iter_args(%u = %u0, %v = %v0) -> (!field, !field) {
    %old = stencil.load %u : !field -> !temp
    %new = stencil.apply(%at = %old : !temp) -> (!temp) {
      %quarter = arith.constant 0.25 : f32
      %eighth = arith.constant 0.125 : f32
      %here = stencil.access %at[0, 0, 0] : !temp
      %west = stencil.access %at[-1, 0, 0] : !temp
      %east = stencil.access %at[1, 0, 0] : !temp
      %north = stencil.access %at[0, -1, 0] : !temp
      %south = stencil.access %at[0, 1, 0] : !temp
      %below = stencil.access %at[0, 0, -1] : !temp
      %above = stencil.access %at[0, 0, 1] : !temp
      %0 = arith.addf %west, %east : f32
      %1 = arith.addf %0, %north : f32
      %2 = arith.addf %1, %south : f32
      %3 = arith.addf %2, %below : f32
      %4 = arith.addf %3, %above : f32
      %kept = arith.mulf %quarter, %here : f32
      %spread = arith.mulf %eighth, %4 : f32
      %sum = arith.addf %kept, %spread : f32
      stencil.return %sum : f32
    }
    stencil.store %new to %v(<[0, 0, 0], [4, 4, 16]>) : !temp to !field
    scf.yield %v, %u : !field, !field
  }
  return
}
