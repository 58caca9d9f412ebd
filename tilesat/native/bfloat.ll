; LLVM rounds to bf16 by calling these, which older system libraries lack.

define bfloat @__truncsfbf2(float %number) {
  %bits = bitcast float %number to i32
  %high = lshr i32 %bits, 16
  %odd = and i32 %high, 1
  %half = add i32 %odd, u0x7FFF ; a tie goes to the even neighbour
  %rounded = add i32 %bits, %half
  %quiet = or i32 %bits, u0x400000
  %is_nan = fcmp uno float %number, 0.0
  %chosen = select i1 %is_nan, i32 %quiet, i32 %rounded
  %shifted = lshr i32 %chosen, 16
  %narrow = trunc i32 %shifted to i16
  %result = bitcast i16 %narrow to bfloat
  ret bfloat %result
}

; First to f32, and to its odd neighbour if that is not exact, so that no tie arises on the way.
define bfloat @__truncdfbf2(double %number) {
  %nearest = fptrunc double %number to float
  %back = fpext float %nearest to double
  %size = call double @llvm.fabs.f64(double %number)
  %back_size = call double @llvm.fabs.f64(double %back)
  %went_up = fcmp ogt double %back_size, %size
  %step = sext i1 %went_up to i32
  %bits = bitcast float %nearest to i32
  %toward_zero = add i32 %bits, %step
  %is_inexact = fcmp one double %back, %number
  %last = zext i1 %is_inexact to i32
  %odd = or i32 %toward_zero, %last
  %single = bitcast i32 %odd to float
  %result = call bfloat @__truncsfbf2(float %single)
  ret bfloat %result
}
