// How a warp hands two numbers a lane to a warp of the next or the previous block, round by round.
// Rounds alternate between two places, and the sender must never be two rounds ahead.
#pragma once

#include "_device/lane.cuh"

template <typename T>
struct Letter {
  T first, second;
};

// For a block with no neighbours.
template <typename T, int CHANNELS>
struct NoLink {
  static constexpr bool kHasNeighbours = false;

  DEVICE NoLink(const Lane&, int, void*) {}
  DEVICE void skip_rounds(int) {}
  DEVICE void send(int, int, int, Letter<T>) const {}
  DEVICE Letter<T> receive(int, int) const { return {}; }
};

// Straight to the other's shared memory, for one sequence of rounds. All letters must be received.
template <typename T, int CHANNELS>
struct ClusterLink {
  static constexpr bool kHasNeighbours = true;

  struct Shared {
    alignas(16) T letters[CHANNELS][2][kWarpSize][2];
    Mailbox mailboxes[CHANNELS][2];
  };

  const Lane& lane;
  const int part;
  Shared& shared = static_shared<Shared>();

  DEVICE ClusterLink(const Lane& lane, int part, void*) : lane(lane), part(part) {
    if (threadIdx.x < 2 * CHANNELS) shared.mailboxes[threadIdx.x / 2][threadIdx.x % 2].open();
    cluster_meet();
  }

  DEVICE void skip_rounds(int) {}

  DEVICE void send(int direction, int channel, unsigned round, Letter<T> letter) const {
    auto& place = shared.letters[channel][round % 2][lane.index];
    shared.mailboxes[channel][round % 2].send(part + direction, place, letter.first, letter.second);
  }

  DEVICE Letter<T> receive(int channel, unsigned round) const {
    const auto& letters = shared.letters[channel][round % 2];
    Mailbox& mailbox = shared.mailboxes[channel][round % 2];
    if (lane.index == 0) mailbox.expect(sizeof(letters));
    mailbox.wait(round / 2 % 2);
    return {letters[lane.index][0], letters[lane.index][1]};
  }
};

// Through global memory, which was cleared, between blocks that are resident together. Each word of
// 8 bytes carries a tag, so a reader that sees the tag has the data, and nobody pays for a fence.
template <typename T, int CHANNELS>
struct MailLink {
  static constexpr bool kHasNeighbours = true;
  static constexpr int kParts = Traits<T>::kRegisters;
  using Word = unsigned long long;

  struct alignas(16) Inbox {
    Word words[CHANNELS][2][kParts][kWarpSize][2];
  };

  const Lane& lane;
  Inbox* const own;
  unsigned first_tag = 1;

  DEVICE MailLink(const Lane& lane, int, void* mail)
      : lane(lane), own(static_cast<Inbox*>(mail) + blockIdx.x) {}

  // Lets the rounds count from zero again, with new tags.
  DEVICE void skip_rounds(int rounds) { first_tag += rounds; }

  DEVICE void send(int direction, int channel, unsigned round, Letter<T> letter) const {
    unsigned data[kParts][2];
    memcpy(data, &letter, sizeof(letter));
    const unsigned tag = first_tag + round;
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      const Word tagged[2] = {Word(data[i][0]) << 32 | tag, Word(data[i][1]) << 32 | tag};
      store_relaxed(own[direction].words[channel][round % 2][i][lane.index], tagged);
    }
  }

  DEVICE Letter<T> receive(int channel, unsigned round) const {
    const auto& words = own->words[channel][round % 2];
    const unsigned tag = first_tag + round;
    Word tagged[kParts][2];
    for (bool complete = false; !complete;) {
#pragma unroll
      for (int i = 0; i < kParts; ++i) load_relaxed(words[i][lane.index], tagged[i]);
      complete = true;
#pragma unroll
      for (int i = 0; i < 2 * kParts; ++i) {
        if (const unsigned seen = tagged[i / 2][i % 2]; complete && seen != tag) {
          wait_for_change(&words[i / 2][lane.index][i % 2], seen);
          complete = false;
        }
      }
    }
    unsigned data[2 * kParts];
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i) data[i] = tagged[i / 2][i % 2] >> 32;
    Letter<T> letter;
    memcpy(&letter, data, sizeof(letter));
    return letter;
  }
};
