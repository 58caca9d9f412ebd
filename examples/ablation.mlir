// A little of everything, for ablation.py.

// total[0] += k * k * x[i], and then x[i] = x[i] / 8 or x[i] + 1
func.func @scan(%x: memref<?xi32>, %total: memref<1xi32>, %k: i32, %shrinks: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i32
  %eight = arith.constant 8 : i32
  %n = memref.dim %x, %c0 : memref<?xi32>
  scf.for %i = %c0 to %n step %c1 {
    %v = memref.load %x[%i] : memref<?xi32>
    %square = arith.muli %k, %k : i32
    %term = arith.muli %square, %v : i32
    %old = memref.load %total[%c0] : memref<1xi32>
    %new = arith.addi %old, %term : i32
    memref.store %new, %total[%c0] : memref<1xi32>
    %next = scf.if %shrinks -> i32 {
      %q = arith.divui %new, %eight : i32
      scf.yield %q : i32
    } else {
      %s = arith.addi %new, %one : i32
      scf.yield %s : i32
    }
    memref.store %next, %x[%i] : memref<?xi32>
  }
  return
}

// 0 + 1 + 4 + ... + (n - 1)^2, beside a product that nothing uses
func.func @squares(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %sum, %unused = scf.for %i = %c0 to %n step %c1 iter_args(%s = %c0, %p = %n) -> (index, index) {
    %square = arith.muli %i, %i : index
    %more = arith.addi %s, %square : index
    %product = arith.muli %p, %p : index
    scf.yield %more, %product : index, index
  }
  return %sum : index
}
