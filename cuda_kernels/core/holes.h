// Templates with holes. What evolves is a filling: the body of each hole, then each parameter as
// a constant, all joined by additions from left to right. What is fitted is the template with that
// filling written in. A thread takes one child.
//
// The template is a program in which a hole is a PADDING node whose operand is its index, and
// parameter k is variable -1 - k. A body's variables are its hole's arguments.
#pragma once

#include "core/intervals.h"

// The slope and the intercept of each hole are the first parameters.
constexpr int PARAMETERS_PER_HOLE = 2;

template <class Args>
GPUSR_FN int parameter_node(const Args& args, const Tree& filling, int parameter) {
  return filling.length - 2 * (int(args.parameters) - parameter);
}

template <class Args>
GPUSR_FN Span body_span(const Args& args, const Tree& filling, int hole) {
  int end = parameter_node(args, filling, 0);
  for (int last = int(args.holes) - 1; last > 0; --last) {
    const Span body = filling.subtree(end - 2);
    if (last == hole) return body;
    end = body.start;
  }
  return {0, end};
}

template <class Args>
GPUSR_FN Tree filling_of(const Args& args, i64 child) {
  const i64 first = child * args.filling_width;
  return {args.filling_opcodes + first, args.filling_operands + first, args.filling_lengths[child]};
}

// Until the program is whole, its `ties` hold the node of the filling that each constant came from.
class HoleWriter {
  TreeWriter program_;
  u8* sources_;
  const int room_;

  GPUSR_FN void put(int node, int opcode, double operand, int source) {
    program_.opcodes[node] = u8(opcode);
    program_.operands[node] = operand;
    sources_[node] = u8(source);
  }

  GPUSR_FN void append(int opcode, double operand, int source) {
    is_whole = is_whole && program_.length < room_;
    if (is_whole) put(program_.length++, opcode, operand, source);
  }

  GPUSR_FN void append_from(const Tree& filling, int node) {
    const int opcode = filling.opcodes[node];
    append(opcode, filling.operands[node], opcode == CONSTANT ? node : FROZEN);
  }

  // The arguments are the last subtrees. The body is written after them, and then moved over them.
  GPUSR_FN void call(const Tree& filling, Span body, int arguments) {
    u8 starts[MAX_HOLE_ARGUMENTS + 1];
    const int end = starts[arguments] = u8(program_.length);
    for (int i = arguments - 1; i >= 0; --i) {
      starts[i] = u8(program_.tree().subtree(starts[i + 1] - 1).start);
    }
    for (int node = body.start; node < body.end; ++node) {
      if (filling.opcodes[node] != VARIABLE) {
        append_from(filling, node);
        continue;
      }
      const int argument = int(filling.operands[node]);
      for (int part = starts[argument]; part < starts[argument + 1]; ++part) {
        append(program_.opcodes[part], program_.operands[part], sources_[part]);
      }
    }
    for (int node = end; node < program_.length; ++node) {
      put(node - end + starts[0], program_.opcodes[node], program_.operands[node], sources_[node]);
    }
    program_.length -= end - starts[0];
  }

 public:
  bool is_whole = true;

  GPUSR_FN HoleWriter(const FillHolesArgs& args, i64 child)
      : program_(args, child), sources_(args.ties + child * args.width), room_(int(args.width)) {}

  // It returns the length. A program that has no room becomes a NaN.
  GPUSR_FN int write(const FillHolesArgs& args, const Tree& filling) {
    for (int node = 0; is_whole && node < args.template_length; ++node) {
      const int opcode = args.template_opcodes[node];
      const double operand = args.template_operands[node];
      if (opcode == PADDING) {
        call(filling, body_span(args, filling, int(operand)), args.arities[int(operand)]);
      } else if (opcode == VARIABLE && operand < 0) {
        append_from(filling, parameter_node(args, filling, -1 - int(operand)));
      } else {
        append(opcode, operand, FROZEN);
      }
    }
    if (!is_whole) put(0, CONSTANT, not_a_number(), FROZEN);
    return is_whole ? program_.length : 1;
  }
};

// `places` gets the first node of the program that holds each constant of the filling, or FROZEN.
GPUSR_FN void fill_child(const FillHolesArgs& args, i64 child) {
  const Tree filling = filling_of(args, child);
  const int length = args.lengths[child] = HoleWriter(args, child).write(args, filling);
  u8 *ties = args.ties + child * args.width, *places = args.places + child * args.filling_width;
  for (int node = 0; node < filling.length; ++node) places[node] = FROZEN;
  for (int node = 0; node < length; ++node) {
    const int source = ties[node];
    if (source == FROZEN) continue;
    if (places[source] == FROZEN) places[source] = u8(node);
    ties[node] = places[source];
  }
}

// The filling takes the fitted constants. Its loss gets the handicap that `compete` would give.
GPUSR_FN void keep_child_constants(const KeepConstantsArgs& args, i64 child) {
  double loss = args.losses[child];
  if (!(loss < args.cutoffs[child])) return;
  const Tree filling = filling_of(args, child);
  const i64 first = child * args.filling_width;
  for (int node = 0; node < filling.length; ++node) {
    const int place = args.places[first + node];
    if (place != FROZEN)
      args.filling_operands[first + node] = args.operands[child * args.width + place];
  }
  for (int k = 0; k < args.parameters; ++k) {
    const double value = filling.operands[parameter_node(args, filling, k)];
    if (value < args.limits[2 * k] || value > args.limits[2 * k + 1]) loss = infinity();
  }
  if (args.handicap > 1 && !enclosure(args, child).is_finite()) loss *= args.handicap;
  args.losses[child] = loss;
}
