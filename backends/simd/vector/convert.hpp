// Kernels that change each cell by itself. A part of moves.cpp.

using Wide = hn::ScalableTag<double>;
using WideVector = hn::Vec<Wide>;
constexpr int64_t wide_lanes = hn::MaxLanes(Wide());

/// Conversions work in f64, on so many cells at a time.
constexpr int64_t strip_cells = 256;
struct alignas(WideVector) Strip : std::array<double, strip_cells + wide_lanes> {};

template <class D, class T>
HWY_INLINE hn::Vec<D> load_wide(D d, const T* from) {
  if constexpr (std::is_same_v<T, double>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_integral_v<T>) {
    const auto bytes = hn::LoadU(hn::Rebind<T, D>(), from);
    return hn::PromoteTo(d, hn::PromoteTo(hn::Rebind<std::int32_t, D>(), bytes));
  } else {
    return hn::PromoteTo(d, load(hn::Rebind<float, D>(), from));
  }
}

template <class D, class T>
HWY_INLINE void store_wide(D d, hn::Vec<D> values, T* to) {
  if constexpr (std::is_same_v<T, double>) {
    hn::StoreU(values, d, to);
  } else if constexpr (std::is_integral_v<T>) {
    const hn::Rebind<T, D> bytes;
    hn::StoreU(hn::DemoteTo(bytes, hn::DemoteTo(hn::Rebind<std::int32_t, D>(), values)), bytes, to);
  } else {
    const hn::Rebind<float, D> floats;
    // Highway's portable conversion loses infinities.
    if constexpr (hn::MaxLanes(D()) == 1)
      store(floats, narrow(floats, {values}), to);
    else
      store(floats, hn::DemoteTo(floats, values), to);
  }
}

/// Calls `visit(d, cells, i)` on whole vectors of `array`, and then on single lanes.
HWY_INLINE void each_wide_vector(Array array, int64_t count, const auto& visit) {
  const auto run = [&]<class T>(T) HWY_ATTR {
    T* cells = static_cast<T*>(array.data);
    int64_t i = 0;
    for (; i + wide_lanes <= count; i += wide_lanes) visit(Wide(), cells, i);
    for (; i < count; ++i) visit(hn::CappedTag<double, 1>(), cells, i);
  };
  if (array.dtype == DType::f64) return run(double{});
  if (array.dtype == DType::u8) return run(std::uint8_t{});
  array.dtype == DType::i8 ? run(std::int8_t{}) : visit_floats(array.dtype, run);
}

/// The last vector is filled up with zeros.
HWY_NOINLINE void read(Array from, int64_t count, Strip& strip) {
  each_wide_vector(from, count, [&](auto d, const auto* cells, int64_t i) HWY_ATTR {
    fetch_ahead<1>(cells, i);
    hn::StoreU(load_wide(d, cells + i), d, &strip[i]);
  });
  hn::StoreU(hn::Zero(Wide()), Wide(), &strip[count]);
}

HWY_NOINLINE void write(const Strip& strip, int64_t count, Array to, double factor) {
  each_wide_vector(to, count, [&, factor](auto d, auto* cells, int64_t i) HWY_ATTR {
    auto values = hn::LoadU(d, &strip[i]);
    if (factor != 0) values = hn::MulAdd(hn::Set(d, factor), load_wide(d, cells + i), values);
    store_wide(d, values, cells + i);
  });
}

HWY_INLINE WideVector all(double value) { return hn::Set(Wide(), value); }

/// Replaces each vector of a strip by `change(values, i)`.
HWY_INLINE void change_each(Strip& strip, int64_t count, const auto& change) {
  for (int64_t i = 0; i < count; i += wide_lanes)
    hn::StoreU(change(hn::LoadU(Wide(), &strip[i]), i), Wide(), &strip[i]);
}

/// Products and a square root serve exponents that are a few halves.
HWY_INLINE WideVector to_halves(WideVector base, int halves) {
  const int count = std::abs(halves);
  WideVector power = count % 2 == 1 ? hn::Sqrt(base) : all(1);
  for (int i = 0; i < count / 2; ++i) power = hn::Mul(power, base);
  return halves < 0 ? hn::Div(all(1), power) : power;
}

/// Raises the magnitudes to a power. Zeros and NaN stay, and nothing else becomes zero.
/// A logarithm loses a few bits, which only an `exact` result in f64 would miss.
HWY_NOINLINE void raise(Strip& strip, int64_t count, double exponent, bool exact) {
  const auto with = [&](const auto& power) HWY_ATTR {
    change_each(strip, count, [&](WideVector values, int64_t i) HWY_ATTR {
      const WideVector base = hn::Abs(values);
      return hn::IfThenElse(hn::Gt(base, all(0)),
                            hn::Max(power(base, i), all(std::numeric_limits<double>::min())), base);
    });
  };
  if (exponent == 2) return with([](WideVector v, int64_t) HWY_ATTR { return hn::Mul(v, v); });
  if (const double halves = 2 * exponent; halves == std::round(halves) && halves <= 24)
    return with([&](WideVector v, int64_t)
                    HWY_ATTR { return to_halves(v, static_cast<int>(halves)); });

  // In short loops of their own, the processor overlaps the work on several vectors.
  Strip powers = strip;
  if (exact) {
    for (double& value : std::span(powers.data(), count))
      value = std::pow(std::abs(value), exponent);
  } else {
    change_each(powers, count, [&](WideVector v, int64_t) HWY_ATTR {
      return hn::Clamp(hn::Mul(all(exponent), hn::Log(Wide(), hn::Abs(v))), all(-700), all(700));
    });
    change_each(powers, count, [](WideVector v, int64_t) HWY_ATTR { return hn::Exp(Wide(), v); });
  }
  with([&](WideVector, int64_t i) HWY_ATTR { return hn::LoadU(Wide(), &powers[i]); });
}

/// Whether all are zero, or so far from the limits of f64 that their terms have lost nothing.
HWY_INLINE bool are_in_range(const Strip& strip, int64_t count) {
  auto fine = hn::Eq(all(0), all(0));
  for (int64_t i = 0; i < count; i += wide_lanes) {
    const WideVector size = hn::Abs(hn::LoadU(Wide(), &strip[i]));
    const auto is_between = hn::And(hn::Ge(size, all(0x1p-800)), hn::Le(size, all(0x1p800)));
    fine = hn::And(fine, hn::Or(is_between, hn::Eq(size, all(0))));
  }
  return hn::AllTrue(Wide(), fine);
}

/// Converts `strip` in place.
bool convert_strip(Conversion conversion, Strip& strip, Array other, int64_t count, bool exact) {
  const double setting = conversion.setting;
  const bool is_sum = conversion.kind == Conversion::root || conversion.kind == Conversion::weight;
  if (is_sum && !are_in_range(strip, count)) return false;
  Strip second;
  const auto at = [&](int64_t i) HWY_ATTR { return hn::LoadU(Wide(), &second[i]); };
  switch (conversion.kind) {
    case Conversion::none:
    case Conversion::retype: break;
    case Conversion::round:
      change_each(strip, count, [&](WideVector mean, int64_t) HWY_ATTR {
        return hn::Round(hn::Mul(hn::Round(hn::Mul(mean, all(setting))), all(1 / setting)));
      });
      break;
    case Conversion::power: raise(strip, count, setting, exact); break;
    case Conversion::root: raise(strip, count, 1 / setting, exact); break;
    case Conversion::weight:
      raise(strip, count, (1 - setting) / setting, exact);
      read(other, count, second);
      change_each(strip, count,
                  [&](WideVector v, int64_t i) HWY_ATTR { return hn::Mul(v, at(i)); });
      return are_in_range(strip, count);
    case Conversion::slope:
      read(other, count, second);
      change_each(strip, count, [&](WideVector sums, int64_t i) HWY_ATTR {
        return hn::Xor(sums, hn::And(at(i), hn::SignBit(Wide())));
      });
      raise(second, count, setting - 1, exact);
      // A cell that is in no window may be anything.
      change_each(strip, count, [&](WideVector sums, int64_t i) HWY_ATTR {
        return hn::IfThenZeroElse(hn::Eq(sums, all(0)), hn::Mul(sums, at(i)));
      });
  }
  return true;
}

bool convert(Conversion conversion, Array from, Array other, Array to, int64_t count,
             double factor) {
  const Array& tensor = conversion.kind == Conversion::power ? from
                        : other.data != nullptr              ? other
                                                             : to;
  Strip strip;
  for (int64_t at = 0; at < count; at += strip_cells) {
    const int64_t cells = std::min(strip_cells, count - at);
    read(from + at, cells, strip);
    if (!convert_strip(conversion, strip, other + at, cells, tensor.dtype == DType::f64))
      return false;
    write(strip, cells, to + at, factor);
  }
  return true;
}

template <class D, class From, class To>
HWY_INLINE void blend_vector(D d, const From* from, To* to, float factor) {
  const auto values = load(d, from);
  store(d, factor == 0 ? values : hn::MulAdd(hn::Set(d, factor), load(d, to), values), to);
}

template <class From, class To>
HWY_NOINLINE void blend_cells(const From* from, To* to, int64_t count, float factor) {
  int64_t at = 0;
  for (; at + lanes <= count; at += lanes) blend_vector(Floats(), from + at, to + at, factor);
  for (; at < count; ++at) blend_vector(OneLane(), from + at, to + at, factor);
}

void blend(Array from, Array to, int64_t count, double factor) {
  if (to.dtype == DType::f64) {
    convert({}, from, {}, to, count, factor);
    return;
  }
  visit_floats(to.dtype, [&]<class To>(To) {
    const auto blend_from = [&]<class From>(From) {
      blend_cells(static_cast<const From*>(from.data), static_cast<To*>(to.data), count,
                  static_cast<float>(factor));
    };
    from.dtype == DType::f64 ? blend_from(double{}) : visit_floats(from.dtype, blend_from);
  });
}
