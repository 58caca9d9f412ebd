; Reference-counted allocations.
;
; The 64 bytes before an allocation's data are its header, which is what a buffer's `owner` points
; to. The allocations of one call form a ring, so that a call that fails can free them all.
; Large blocks are kept for reuse, since the page faults of a new one cost more than most kernels.

%header = type {
  ptr, ; 0: the next in the ring, or in the cache
  ptr, ; 1: the previous in the ring
  i64, ; 2: references
  ptr, ; 3: the owner that this one borrows its data from, or null
  i64, ; 4: the capacity in bytes
  ptr, ; 5: what malloc returned
  ptr  ; 6: the borrower that may write to its part of the data, or null
}

@lock = internal global i32 0 ; guards every ring and the cache
@cache = internal global ptr null ; free large blocks, the latest first
@largest = internal global i64 0 ; the largest capacity cached since the last trim
@tilesat_usage = global [2 x i64] zeroinitializer ; allocations alive, and bytes ever asked for
@tilesat_huge_page_advice = global i32 0 ; for madvise; set on loading, where the system has it

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare ptr @memmove(ptr, ptr, i64)
declare i32 @sched_yield()

define internal void @acquire() {
start:
  br label %try
try:
  %was = atomicrmw xchg ptr @lock, i32 1 acquire
  %taken = trunc i32 %was to i1
  br i1 %taken, label %wait, label %done
wait:
  call i32 @sched_yield()
  br label %try
done:
  ret void
}

define internal void @unlock() {
  store atomic i32 0, ptr @lock release, align 4
  ret void
}

define internal i64 @round_up(i64 %number, i64 %power_of_two) {
  %mask = sub i64 0, %power_of_two
  %negated = sub i64 0, %number
  %down = and i64 %negated, %mask
  %up = sub i64 0, %down
  ret i64 %up
}

; Removes and returns a cached block of this capacity and alignment, or null.
define internal ptr @reuse(i64 %capacity, i64 %alignment) {
start:
  call void @acquire()
  br label %walk
walk:
  %link = phi ptr [@cache, %start], [%block, %inspect]
  %block = load ptr, ptr %link
  %at_end = icmp eq ptr %block, null
  br i1 %at_end, label %done, label %inspect
inspect:
  %capacity_at = getelementptr %header, ptr %block, i32 0, i32 4
  %has = load i64, ptr %capacity_at
  %fits = icmp eq i64 %has, %capacity
  %address = ptrtoint ptr %block to i64
  %data = add i64 %address, 64
  %rounded = call i64 @round_up(i64 %data, i64 %alignment)
  %aligned = icmp eq i64 %rounded, %data
  %suits = and i1 %fits, %aligned
  br i1 %suits, label %remove, label %walk
remove:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  br label %done
done:
  call void @unlock()
  ret ptr %block
}

; A new block, or null. From 1 MiB it is laid on whole huge pages.
define internal ptr @create(i64 %capacity, i64 %least_alignment) {
start:
  %huge = icmp uge i64 %capacity, 1048576
  %page = select i1 %huge, i64 2097152, i64 64
  %alignment = call i64 @llvm.umax.i64(i64 %least_alignment, i64 %page)
  %length = call i64 @round_up(i64 %capacity, i64 %page)
  %slack = add i64 %alignment, 64
  %total = add i64 %length, %slack
  %raw = call ptr @malloc(i64 %total)
  %failed = icmp eq ptr %raw, null
  br i1 %failed, label %none, label %place
none:
  ret ptr null
place:
  %address = ptrtoint ptr %raw to i64
  %earliest = add i64 %address, 64
  %aligned = call i64 @round_up(i64 %earliest, i64 %alignment)
  %data = inttoptr i64 %aligned to ptr
  %block = getelementptr i8, ptr %data, i64 -64
  %capacity_at = getelementptr %header, ptr %block, i32 0, i32 4
  store i64 %capacity, ptr %capacity_at
  %raw_at = getelementptr %header, ptr %block, i32 0, i32 5
  store ptr %raw, ptr %raw_at
  br i1 %huge, label %advise, label %done
advise:
  %advice = load i32, ptr @tilesat_huge_page_advice
  call i32 @madvise(ptr %data, i64 %length, i32 %advice)
  br label %done
done:
  ret ptr %block
}

; The data of an allocation that has one reference, or null.
define ptr @tilesat_allocate(ptr %ring, i64 %bytes, i64 %alignment) {
start:
  %absurd = icmp ugt i64 %bytes, u0x400000000000
  br i1 %absurd, label %none, label %classify
classify:
  %large = icmp uge i64 %bytes, 65536
  %grain = select i1 %large, i64 65536, i64 1
  %capacity = call i64 @round_up(i64 %bytes, i64 %grain)
  br i1 %large, label %search, label %new
search:
  %cached = call ptr @reuse(i64 %capacity, i64 %alignment)
  %missed = icmp eq ptr %cached, null
  br i1 %missed, label %new, label %enter
new:
  %created = call ptr @create(i64 %capacity, i64 %alignment)
  %failed = icmp eq ptr %created, null
  br i1 %failed, label %none, label %enter
none:
  ret ptr null
enter:
  %block = phi ptr [%cached, %search], [%created, %new]
  %references_at = getelementptr %header, ptr %block, i32 0, i32 2
  store i64 1, ptr %references_at
  %lender_at = getelementptr %header, ptr %block, i32 0, i32 3
  store ptr null, ptr %lender_at
  call void @acquire()
  %first = load ptr, ptr %ring
  call void @link(ptr %ring, ptr %block)
  call void @link(ptr %block, ptr %first)
  call void @count(i64 1, i64 %bytes)
  call void @unlock()
  %data = getelementptr i8, ptr %block, i64 64
  ret ptr %data
}

; Makes an empty allocation stand for a slice of the lender's data, writable until the loan ends.
define void @tilesat_lend(ptr %lender, ptr %borrower) {
  %lender_at = getelementptr %header, ptr %borrower, i32 0, i32 3
  store ptr %lender, ptr %lender_at
  %borrower_at = getelementptr %header, ptr %lender, i32 0, i32 6
  store ptr %borrower, ptr %borrower_at
  call void @tilesat_retain(ptr %lender)
  ret void
}

define void @tilesat_end_loan(ptr %lender) {
  %borrower_at = getelementptr %header, ptr %lender, i32 0, i32 6
  store ptr null, ptr %borrower_at
  ret void
}

define internal void @count(i64 %allocations, i64 %bytes) {
  %half = insertelement <2 x i64> poison, i64 %allocations, i64 0
  %change = insertelement <2 x i64> %half, i64 %bytes, i64 1
  %before = load <2 x i64>, ptr @tilesat_usage, align 8
  %after = add <2 x i64> %before, %change
  store <2 x i64> %after, ptr @tilesat_usage, align 8
  ret void
}

define internal void @link(ptr %before, ptr %after) {
  store ptr %after, ptr %before
  %previous_at = getelementptr %header, ptr %after, i32 0, i32 1
  store ptr %before, ptr %previous_at
  ret void
}

define internal void @unlink(ptr %block) {
  %next = load ptr, ptr %block
  %previous_at = getelementptr %header, ptr %block, i32 0, i32 1
  %previous = load ptr, ptr %previous_at
  call void @link(ptr %previous, ptr %next)
  ret void
}

; Removes the blocks that no longer fit in the cache, and returns their list. The lock is held.
; The cache holds 512 MiB beside its largest block, so that a model's arena of any size stays.
; A block counts for at least 4 MiB, which keeps the list short.
define internal ptr @evict() {
start:
  %largest = load i64, ptr @largest
  %room = add i64 %largest, 536870912
  br label %walk
walk:
  %link = phi ptr [@cache, %start], [%block, %weigh]
  %before = phi i64 [0, %start], [%total, %weigh]
  %block = load ptr, ptr %link
  %at_end = icmp eq ptr %block, null
  br i1 %at_end, label %cut, label %weigh
weigh:
  %capacity_at = getelementptr %header, ptr %block, i32 0, i32 4
  %capacity = load i64, ptr %capacity_at
  %weight = call i64 @llvm.umax.i64(i64 %capacity, i64 4194304)
  %total = add i64 %before, %weight
  %full = icmp ugt i64 %total, %room
  br i1 %full, label %cut, label %walk
cut:
  store ptr null, ptr %link
  ret ptr %block
}

; Gives a list of blocks back to the system.
define internal void @free_all(ptr %first) {
start:
  br label %walk
walk:
  %block = phi ptr [%first, %start], [%next, %give_back]
  %at_end = icmp eq ptr %block, null
  br i1 %at_end, label %done, label %give_back
give_back:
  %next = load ptr, ptr %block
  %raw_at = getelementptr %header, ptr %block, i32 0, i32 5
  %raw = load ptr, ptr %raw_at
  call void @free(ptr %raw)
  br label %walk
done:
  ret void
}

define internal void @destroy(ptr %dead) {
start:
  call void @acquire()
  call void @unlink(ptr %dead)
  call void @count(i64 -1, i64 0)
  store ptr null, ptr %dead
  %capacity_at = getelementptr %header, ptr %dead, i32 0, i32 4
  %capacity = load i64, ptr %capacity_at
  %large = icmp uge i64 %capacity, 65536
  br i1 %large, label %keep, label %done
keep:
  %first = load ptr, ptr @cache
  store ptr %first, ptr %dead
  store ptr %dead, ptr @cache
  atomicrmw umax ptr @largest, i64 %capacity monotonic
  %evicted = call ptr @evict()
  br label %done
done:
  %unwanted = phi ptr [%dead, %start], [%evicted, %keep]
  call void @unlock()
  call void @free_all(ptr %unwanted)
  ret void
}

; Cuts the cache down to 512 MiB, when a kernel is unloaded.
define void @tilesat_trim() {
  call void @acquire()
  store i64 0, ptr @largest
  %evicted = call ptr @evict()
  call void @unlock()
  call void @free_all(ptr %evicted)
  ret void
}

define void @tilesat_retain(ptr %owner) {
start:
  %unowned = icmp eq ptr %owner, null
  br i1 %unowned, label %done, label %count
count:
  %references_at = getelementptr %header, ptr %owner, i32 0, i32 2
  atomicrmw add ptr %references_at, i64 1 monotonic
  br label %done
done:
  ret void
}

define void @tilesat_release(ptr %first) {
start:
  br label %next
next:
  %owner = phi ptr [%first, %start], [%lender, %last]
  %unowned = icmp eq ptr %owner, null
  br i1 %unowned, label %done, label %count
count:
  %references_at = getelementptr %header, ptr %owner, i32 0, i32 2
  %had = atomicrmw sub ptr %references_at, i64 1 acq_rel
  %was_last = icmp eq i64 %had, 1
  br i1 %was_last, label %last, label %done
last:
  %lender_at = getelementptr %header, ptr %owner, i32 0, i32 3
  %lender = load ptr, ptr %lender_at
  call void @destroy(ptr %owner)
  br label %next
done:
  ret void
}

; Whether anyone but the caller can see the data.
define i1 @tilesat_is_shared(ptr %owner) {
start:
  %unowned = icmp eq ptr %owner, null
  br i1 %unowned, label %yes, label %count
count:
  %references_at = getelementptr %header, ptr %owner, i32 0, i32 2
  %references = load atomic i64, ptr %references_at acquire, align 8
  %only = icmp eq i64 %references, 1
  br i1 %only, label %climb, label %yes
climb:
  %block = phi ptr [%owner, %count], [%lender, %borrowed]
  %lender_at = getelementptr %header, ptr %block, i32 0, i32 3
  %lender = load ptr, ptr %lender_at
  %own = icmp eq ptr %lender, null
  br i1 %own, label %no, label %borrowed
borrowed:
  %borrower_at = getelementptr %header, ptr %lender, i32 0, i32 6
  %borrower = load ptr, ptr %borrower_at
  %on_loan = icmp eq ptr %borrower, %block
  br i1 %on_loan, label %climb, label %yes
yes:
  ret i1 true
no:
  ret i1 false
}

define void @tilesat_begin(ptr %ring) {
  call void @link(ptr %ring, ptr %ring)
  ret void
}

; After a success only the results are left, and they stay. After a failure everything goes.
define void @tilesat_end(ptr %ring, i32 %status) {
start:
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %walk, label %done
walk:
  %block = load ptr, ptr %ring
  %empty = icmp eq ptr %block, %ring
  br i1 %empty, label %done, label %drop
drop:
  call void @destroy(ptr %block)
  br label %walk
done:
  call void @acquire()
  call void @unlink(ptr %ring)
  call void @unlock()
  ret void
}

; Copies rows of `row` bytes. Each outer dimension is a count and two strides in bytes.
define void @tilesat_copy(ptr %source, ptr %target, i64 %row, i64 %rank, ptr %dimensions) {
start:
  %innermost = icmp eq i64 %rank, 0
  br i1 %innermost, label %move, label %outer
move:
  call ptr @memmove(ptr %target, ptr %source, i64 %row)
  ret void
outer:
  %dimension = load [3 x i64], ptr %dimensions
  %count = extractvalue [3 x i64] %dimension, 0
  %source_stride = extractvalue [3 x i64] %dimension, 1
  %target_stride = extractvalue [3 x i64] %dimension, 2
  %inner_rank = sub i64 %rank, 1
  %inner = getelementptr [3 x i64], ptr %dimensions, i64 1
  br label %test
test:
  %copied = phi i64 [0, %outer], [%more, %step]
  %from = phi ptr [%source, %outer], [%next_from, %step]
  %to = phi ptr [%target, %outer], [%next_to, %step]
  %again = icmp slt i64 %copied, %count
  br i1 %again, label %step, label %done
step:
  call void @tilesat_copy(ptr %from, ptr %to, i64 %row, i64 %inner_rank, ptr %inner)
  %more = add i64 %copied, 1
  %next_from = getelementptr i8, ptr %from, i64 %source_stride
  %next_to = getelementptr i8, ptr %to, i64 %target_stride
  br label %test
done:
  ret void
}

; Another thread may have been half way through changing the cache when the process forked.
define void @tilesat_after_fork() {
start:
  %was = atomicrmw xchg ptr @lock, i32 0 monotonic
  %taken = trunc i32 %was to i1
  br i1 %taken, label %forget, label %done
forget:
  store ptr null, ptr @cache
  br label %done
done:
  ret void
}
