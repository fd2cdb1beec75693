// Messages between blocks of threads that all run at once. Each word of one carries its round's
// number, so a reader can tell that it is complete, with no fence and no barrier.
//
// Rounds count from 1, on a board that starts as zeros. Odd and even rounds have separate letters.
// A sender must hear from all readers of a round before it posts the one after the next.
#ifndef XLA_EXT_CUDA_LETTERS_CUH_
#define XLA_EXT_CUDA_LETTERS_CUH_

namespace distlinalg {

template <typename T>
class Letter {
 public:
  void Post(T x, unsigned round) {
    unsigned parts[kWords];
    memcpy(parts, &x, sizeof(T));
#pragma unroll
    for (int i = 0; i < kWords; ++i) words_[i] = Word{round} << 32 | parts[i];
  }

  // Whether x is this round's.
  bool Peek(T& x, unsigned round) const {
    unsigned parts[kWords];
    bool complete = true;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const Word word = words_[i];
      parts[i] = word, complete &= word >> 32 == round;
    }
    memcpy(&x, parts, sizeof(T));
    return complete;
  }

 private:
  using Word = unsigned long long;
  static constexpr int kWords = sizeof(T) / 4;

  volatile Word words_[kWords];
};

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_LETTERS_CUH_
