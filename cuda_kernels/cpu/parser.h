// Reads well-formed formulas as gpusr/expression/syntax.py does. Any other text gets a length of
// zero, and is left to that parser, which knows the rarer spellings and explains the errors.
//
// `text` holds the formulas and `names` the sorted words, each followed by a zero byte. A
// function's word ends with its opening bracket.
#pragma once

#include <stdlib.h>
#include <string.h>

class Parser {
  // Python reads 200 levels of brackets.
  static constexpr int MAX_NESTING = 190;

  // Python tells a number as it is typed from any other expression: `x**2` and `1/x` need an
  // integer, and a minus sign joins a number only if that has no brackets.
  struct Part {
    bool is_integer = false, is_bare_number = false;
  };

  const ParseArgs& args_;
  const char *next_, *end_;
  u8 opcodes_[MAX_SIZE];
  double operands_[MAX_SIZE];
  int length_ = 0, nesting_ = 0;
  bool has_failed_ = false;

  static bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static bool is_in_name(char c) {
    return is_digit(c) || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z') || c & 128;
  }

  Part fail() {
    has_failed_ = true;
    next_ = end_;
    return {};
  }

  Part append(int opcode, double operand = 0) {
    if (length_ == MAX_SIZE) return fail();
    opcodes_[length_] = u8(opcode);
    operands_[length_++] = operand;
    return {};
  }

  char peek() {
    while (*next_ == ' ') ++next_;
    return *next_;
  }

  bool take(char sign) { return peek() == sign && ++next_; }

  bool last_is(Part part, double integer) const {
    return part.is_integer && !has_failed_ && operands_[length_ - 1] == integer;
  }

  Part number() {
    const char *start = next_, *digits = next_;
    while (is_digit(*digits)) ++digits;
    // The locale may give `strtod` another decimal sign, and it also reads hexadecimal numbers.
    const double value = strtod(start, const_cast<char**>(&next_));
    const bool is_integer = next_ == digits;
    const bool is_decimal = next_ > start && next_ <= start + strspn(start, "0123456789.eE+-");
    if (!is_decimal || value == infinity() || (is_integer && *start == '0' && value)) return fail();
    append(CONSTANT, value);
    return {is_integer, true};
  }

  // Returns the place of the word from `start` among the names, or -1.
  i64 find(const char* start) const {
    const i64 size = next_ - start;
    for (i64 low = 0, high = args_.name_count; low < high;) {
      const i64 middle = (low + high) / 2, first = args_.name_starts[middle];
      const i64 other = args_.name_starts[middle + 1] - first - 1;
      i64 order = 0;
      for (i64 i = 0; !order && i < lesser(size, other); ++i) {
        order = u8(start[i]) - args_.names[first + i];
      }
      if (!order && !(order = size - other)) return middle;
      order < 0 ? high = middle : low = middle + 1;
    }
    return -1;
  }

  Part name() {
    const char* start = next_;
    // Doubled backticks within a name look like the end of one and the start of another.
    while (*next_ == '`') {
      next_ = static_cast<const char*>(memchr(next_ + 1, '`', end_ - next_ - 1));
      if (!next_) return fail();
      ++next_;
    }
    while (is_in_name(*next_)) ++next_;
    next_ += *next_ == '(';
    const i64 found = find(start);
    if (found < 0) return fail();
    const int opcode = args_.name_opcodes[found];
    for (int left = arity(opcode); left > 0; --left) {
      sum();
      if (!take(left > 1 ? ',' : ')')) return fail();
    }
    return append(opcode, args_.name_operands[found]);
  }

  Part atom() {
    if (is_digit(peek()) || peek() == '.') return number();
    if (!take('(')) return name();
    const Part inner = sum();
    return take(')') ? Part{inner.is_integer, false} : fail();
  }

  Part power() {
    const Part base = atom();
    const int sign_size = peek() == '^' ? 1 : peek() == '*' && next_[1] == '*' ? 2 : 0;
    if (!sign_size) return base;
    next_ += sign_size;
    const Part exponent = signed_power();
    const bool is_square = last_is(exponent, 2);
    if (!is_square && !last_is(exponent, 3)) return append(FIRST_BINARY + pow_index);
    --length_;
    return append(FIRST_UNARY + (is_square ? square_index : cube_index));
  }

  Part signed_power() {
    if (++nesting_ > MAX_NESTING) return fail();
    Part part;
    if (!take('-')) {
      part = power();
    } else if (signed_power().is_bare_number && !has_failed_) {
      operands_[length_ - 1] = -operands_[length_ - 1];
    } else {
      append(FIRST_UNARY + neg_index);
    }
    --nesting_;
    return part;
  }

  Part product() {
    Part left = signed_power();
    for (char sign; (sign = peek()) == '*' || sign == '/';) {
      ++next_;
      const bool is_inverse = sign == '/' && last_is(left, 1);
      length_ -= is_inverse;
      signed_power();
      const int binary = FIRST_BINARY + (sign == '*' ? mul_index : div_index);
      left = append(is_inverse ? FIRST_UNARY + inv_index : binary);
    }
    return left;
  }

  Part sum() {
    Part left = product();
    for (char sign; (sign = peek()) == '+' || sign == '-';) {
      ++next_;
      product();
      left = append(FIRST_BINARY + (sign == '+' ? add_index : sub_index));
    }
    return left;
  }

 public:
  Parser(const ParseArgs& args, i64 formula)
      : args_(args),
        next_(reinterpret_cast<const char*>(args.text) + args.starts[formula]),
        end_(reinterpret_cast<const char*>(args.text) + args.starts[formula + 1] - 1) {}

  // Writes the length, and the nodes if the tensors are wide enough.
  void write(i64 formula) {
    sum();
    const int length = has_failed_ || next_ != end_ ? 0 : length_;
    args_.lengths[formula] = length;
    if (length > args_.width) return;
    memcpy(args_.opcodes + formula * args_.width, opcodes_, length);
    memcpy(args_.operands + formula * args_.width, operands_, length * sizeof(double));
  }
};
