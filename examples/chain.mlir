// (A B) v, which takes far less work as A (B v).
func.func @chain(%A: tensor<512x512xf32>, %B: tensor<512x512xf32>, %v: tensor<512xf32>) -> tensor<512xf32> {
  %zeros = arith.constant dense<0.0> : tensor<512x512xf32>
  %AB = linalg.matmul ins(%A, %B : tensor<512x512xf32>, tensor<512x512xf32>)
                      outs(%zeros : tensor<512x512xf32>) -> tensor<512x512xf32>
  %zero = arith.constant dense<0.0> : tensor<512xf32>
  %y = linalg.matvec ins(%AB, %v : tensor<512x512xf32>, tensor<512xf32>)
                     outs(%zero : tensor<512xf32>) -> tensor<512xf32>
  return %y : tensor<512xf32>
}
