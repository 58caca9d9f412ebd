; What the runtime needs in a C program, where no Python sets it up or owns the results.
; This text is appended to memory.ll.

@tilesat_state = internal global i32 0 ; 0 before the first call, 1 while it sets up, and then 2

declare void @tilesat_set_up()
declare i32 @dprintf(i32, ptr, ...)
declare void @abort()

define void @tilesat_start() {
start:
  br label %test
test:
  %state = load atomic i32, ptr @tilesat_state acquire, align 4
  %ready = icmp eq i32 %state, 2
  br i1 %ready, label %done, label %claim
claim:
  %attempt = cmpxchg ptr @tilesat_state, i32 0, i32 1 acquire monotonic
  %first = extractvalue {i32, i1} %attempt, 1
  br i1 %first, label %set_up, label %test
set_up:
  call void @tilesat_set_up()
  store atomic i32 2, ptr @tilesat_state release, align 4
  br label %done
done:
  ret void
}

@tilesat_failure_format = private constant [13 x i8] c"tilesat: %s\0A\00"

; MLIR's C interface has no status, so a failure ends the program, as MLIR's own `cf.assert` does.
define void @tilesat_fail(ptr %message) cold noinline {
  call i32 (i32, ptr, ...) @dprintf(i32 2, ptr @tilesat_failure_format, ptr %message)
  call void @abort()
  unreachable
}

; Gives up a result's reference, and returns what the caller must pass to `free`. That is null
; unless the reference was the last, so memory that two results share is freed once.
define ptr @tilesat_hand_over(ptr %first) {
start:
  br label %next
next:
  %owner = phi ptr [%first, %start], [%lender, %borrowed]
  %unowned = icmp eq ptr %owner, null
  br i1 %unowned, label %nothing, label %count
count:
  %references_at = getelementptr %header, ptr %owner, i32 0, i32 2
  %had = atomicrmw sub ptr %references_at, i64 1 acq_rel
  %was_last = icmp eq i64 %had, 1
  br i1 %was_last, label %last, label %nothing
last:
  %lender_at = getelementptr %header, ptr %owner, i32 0, i32 3
  %lender = load ptr, ptr %lender_at
  %own = icmp eq ptr %lender, null
  br i1 %own, label %give, label %borrowed
borrowed:
  call void @destroy(ptr %owner)
  br label %next
give:
  %raw_at = getelementptr %header, ptr %owner, i32 0, i32 5
  %raw = load ptr, ptr %raw_at
  ret ptr %raw
nothing:
  ret ptr null
}
