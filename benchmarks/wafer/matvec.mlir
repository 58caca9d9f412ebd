// y + A x. The matrix takes the memory of eight PEs, and its rows do not divide a grid evenly.
func.func @matvec(%a: tensor<250x384xf32>, %x: tensor<384xf32>, %y: tensor<250xf32>)
    -> tensor<250xf32> {
  %sum = linalg.matvec ins(%a, %x : tensor<250x384xf32>, tensor<384xf32>)
                       outs(%y : tensor<250xf32>) -> tensor<250xf32>
  return %sum : tensor<250xf32>
}
