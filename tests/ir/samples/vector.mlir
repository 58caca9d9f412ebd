func.func @memory(%m: memref<?x8xf32>, %t: tensor<8x8xf32>, %fixed: memref<4xf32>, %i: index, %x: f32, %turned: vector<4x2xi1>) {
  %mask = vector.create_mask %i : vector<4xi1>
  %lanes = vector.step : vector<4xindex>
  %v = vector.load %m[%i, %i] {alignment = 16} : memref<?x8xf32>, vector<4xf32>
  vector.store %v, %m[%i, %i] {nontemporal = true} : memref<?x8xf32>, vector<4xf32>
  %0 = vector.maskedload %m[%i, %i], %mask, %v : memref<?x8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.maskedstore %m[%i, %i], %mask, %v : memref<?x8xf32>, vector<4xi1>, vector<4xf32>
  %1 = vector.expandload %m[%i, %i], %mask, %v : memref<?x8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.compressstore %m[%i, %i], %mask, %v : memref<?x8xf32>, vector<4xi1>, vector<4xf32>
  %2 = vector.gather %m[%i, %i] [%lanes], %mask, %v : memref<?x8xf32>, vector<4xindex>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.scatter %m[%i, %i] [%lanes], %mask, %v : memref<?x8xf32>, vector<4xindex>, vector<4xi1>, vector<4xf32>
  %3 = vector.transfer_read %t[%i, %i], %x, %turned {permutation_map = affine_map<(i, j) -> (j, i)>} : tensor<8x8xf32>, vector<2x4xf32>
  %4 = vector.transfer_write %3, %t[%i, %i] {in_bounds = [true, false]} : vector<2x4xf32>, tensor<8x8xf32>
  vector.transfer_write %v, %m[%i, %i], %mask : vector<4xf32>, memref<?x8xf32>
  %5 = vector.type_cast %fixed : memref<4xf32> to memref<vector<4xf32>>
  return
}

func.func @registers(%x: f32, %i: index) {
  %v = vector.broadcast %x : f32 to vector<4xf32>
  %0 = vector.fma %v, %v, %v : vector<4xf32>
  %1 = vector.shuffle %v, %0 [7, -1] : vector<4xf32>, vector<4xf32>
  %2 = vector.reduction <maximumf>, %v, %x fastmath<reassoc> : vector<4xf32> into f32
  %m = vector.outerproduct %1, %v : vector<2xf32>, vector<4xf32>
  %3 = vector.multi_reduction <mul>, %m, %v [0] : vector<2x4xf32> to vector<4xf32>
  %4 = vector.extract %m[1, %i] : f32 from vector<2x4xf32>
  %5 = vector.insert %v, %m [0] : vector<4xf32> into vector<2x4xf32>
  %6 = vector.extract_strided_slice %v {offsets = [1], sizes = [2], strides = [1]} : vector<4xf32> to vector<2xf32>
  %7 = vector.insert_strided_slice %6, %v {offsets = [2], strides = [1]} : vector<2xf32> into vector<4xf32>
  %8 = vector.from_elements %x, %2 : vector<2xf32>
  %9:2 = vector.to_elements %8 : vector<2xf32>
  %10 = vector.transpose %m, [1, 0] : vector<2x4xf32> to vector<4x2xf32>
  %11 = vector.shape_cast %m : vector<2x4xf32> to vector<8xf32>
  %12 = vector.bitcast %v : vector<4xf32> to vector<2xi64>
  %13 = vector.interleave %1, %6 : vector<2xf32> -> vector<4xf32>
  %14:2 = vector.deinterleave %v : vector<4xf32> -> vector<2xf32>
  %15 = vector.constant_mask [3] : vector<4xi1>
  %16:2 = vector.scan <add>, %m, %v {inclusive = true, reduction_dim = 0} : vector<2x4xf32>, vector<4xf32>
  %17 = vector.contract {
    indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>],
    iterator_types = ["reduction"]
  } %v, %0, %x : vector<4xf32>, vector<4xf32> into f32
  %18 = vector.vscale
  %19 = vector.mask %15 { vector.reduction <add>, %v : vector<4xf32> into f32 } : vector<4xi1> -> f32
  %20 = vector.mask %15, %0 { vector.yield %v : vector<4xf32> } : vector<4xi1> -> vector<4xf32>
  vector.print %v : vector<4xf32> punctuation <comma>
  vector.print str "done\0A"
  return
}
