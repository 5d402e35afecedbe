#pragma once

// A host model of kernels/device/arrivals.h.

namespace kiln {

struct ArrivalsModel {
  static ArrivalsModel& At(uint64_t* counter) { return *reinterpret_cast<ArrivalsModel*>(counter); }

  void Count(int arrivals, int more_bytes) {
    if (parity > 1 || pending < arrivals)
      emulator::machine->fail("an arrival counter did not expect this thread", 0);
    pending -= arrivals;
    bytes += more_bytes;
    if (pending != 0 || bytes != 0) return;
    pending = threads;
    parity ^= 1;
  }

  unsigned char parity;
  int bytes : 24;  // Announced, less those that have come.
  uint16_t threads, pending;
};
static_assert(sizeof(ArrivalsModel) == sizeof(uint64_t));

inline void InitArrivals(uint64_t* counter, int threads = 1) {
  ArrivalsModel::At(counter) = {0, 0, uint16_t(threads), uint16_t(threads)};
}
inline void Arrive(uint64_t* counter) { ArrivalsModel::At(counter).Count(1, 0); }
inline void ArriveAndAnnounce(uint64_t* counter, int bytes) {
  ArrivalsModel::At(counter).Count(1, bytes);
}
inline void AwaitPhase(uint64_t* counter, int parity) {
  emulator::machine->await_change(&ArrivalsModel::At(counter).parity, parity);
}

}  // namespace kiln
