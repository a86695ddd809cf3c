// Every template against the interpreter, on seeded random shapes.

#include <cmath>

#include "ops/indexing.hpp"
#include "ops/layers.hpp"
#include "ops/pooling.hpp"
#include "passes/passes.hpp"
#include "runtime/stats.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

class Templates : public OnEveryTarget {
 protected:
  /// Several results to a program, as a build costs more by the program than by the kernel.
  static void check(int count, const std::function<Value(Graph&)>& make, double tolerance = 1e-5) {
    for (const auto mode : {Specialization::Always, Specialization::Never}) {
      Graph graph;
      for (int i = 0; i < (mode == Specialization::Always ? count : (count + 2) / 3); ++i) {
        graph.results.push_back(make(graph));
      }
      expect_as_interpreted(GetParam(), graph, {{.specialization = mode}, tolerance});
    }
  }

  Value with_epilogue(Graph& g, Value y) {
    const Shape shape = g.shape(y);
    if (shape.empty() || random_.one_in(3)) return y;
    const Value bias = broadcast(g, f32(g, {shape.back()}), shape, {std::ssize(shape) - 1});
    return apply(g, Fn::Max, {apply(g, Fn::Add, {y, bias}), splat_like(g, y, -1)});
  }

  Ints some_dims(int64_t rank) {
    return sublist(random_.permutation(rank), 0, random_.between(1, rank));
  }

  Value random_view(Graph& g, Value x) {
    const Shape shape = g.shape(x);
    const int64_t rank = std::ssize(shape);
    const int64_t dim = random_.between(0, rank - 1);
    switch (random_.between(0, g.elements(x) > 2000 ? 3 : 6)) {
      case 0: return transpose(g, x, random_.permutation(rank));
      case 1: return reshape(g, x, pick(shape, random_.permutation(rank)));
      case 2: return reverse(g, x, some_dims(rank));
      case 3:
        return slice(g, x,
                     mapped(shape, [&](int64_t n) { return Size(random_.between(0, n / 2)); }),
                     shape, mapped(shape, [&](int64_t) { return random_.between(1, 2); }));
      case 4: return concatenate(g, {x, apply(g, Fn::Neg, {x}), f32(g, shape)}, dim);
      case 5:
        return broadcast(g, x, concat({random_.between(1, 4)}, shape),
                         sublist(sequence(rank + 1), 1));
      default: {
        std::vector<Padding> paddings(rank);
        paddings[dim] = {random_.between(-1, 4), random_.between(1, 4), random_.between(0, 1)};
        return pad(g, x, paddings, random_.one_in(2) ? std::optional(f32(g, {})) : std::nullopt);
      }
    }
  }

  std::vector<Window> random_windows(const Shape& shape) {
    std::vector<Window> windows(shape.size());
    for (size_t dim = 1; dim + 1 < shape.size(); ++dim) {
      const int64_t size = random_.between(2, 3);
      windows[dim] = {size, random_.between(1, 3), random_.between(0, size - 1),
                      random_.between(0, 1)};
    }
    return windows;
  }
  Shape random_image() {
    return {random_.between(1, 2), random_.between(3, 9), random_.between(3, 12),
            random_.choice<int64_t>({1, 3, 8, 16})};
  }

  Random random_{static_cast<uint64_t>(GetParam())};
};

TEST_P(Templates, Maps) {
  check(16, [&](Graph& g) {
    Value x = f32(g, random_.shape(random_.between(1, 3), 600));
    for (int step = 0; step < 3; ++step) x = with_epilogue(g, random_view(g, x));
    return apply(g, Fn::Mul, {x, iota(g, g.type(x), axes_of(g.shape(x)).back() + 1)});
  });
}

TEST_P(Templates, Reductions) {
  check(12, [&](Graph& g) {
    const Shape shape = random_.one_in(3) ? pick<Size>({random_.choice<int64_t>({2500, 4096, 4099}),
                                                        random_.choice<int64_t>({1, 3, 8})},
                                                       random_.permutation(2))
                                          : random_.shape(random_.between(1, 4), 8000);
    // Integers are summed exactly, so one lost term shows.
    const auto dtype = random_.choice<DType>({DType::S32, DType::F32});
    const Value x = convert(g, g.add_parameter({DType::S32, shape}), dtype);
    const Value total = sum(g, apply(g, Fn::Mul, {x, x}), some_dims(std::ssize(shape)));
    return with_epilogue(g, convert(g, total, DType::F32));
  });
}

TEST_P(Templates, ReductionsOfSeveralOperands) {
  Graph argmax;
  const Values in = mapped(std::array{DType::F32, DType::S32, DType::F32, DType::S32},
                           [&](DType dtype) { return argmax.add_parameter({dtype, {}}); });
  const Value tie =
      apply(argmax, Fn::And,
            {apply(argmax, Fn::Eq, {in[0], in[2]}), apply(argmax, Fn::Lt, {in[1], in[3]})});
  const Value first = apply(argmax, Fn::Or, {tie, apply(argmax, Fn::Lt, {in[2], in[0]})});
  argmax.results = {apply(argmax, Fn::Select, {first, in[0], in[2]}),
                    apply(argmax, Fn::Select, {first, in[1], in[3]})};
  check(4, [&](Graph& g) {
    const Shape shape = random_.shape(2, 4000);
    const int64_t dim = random_.between(0, 1);
    const Value x = f32(g, shape);
    const Values starts{splat(g, Scalar::of(DType::F32, -2), {}), splat(g, {DType::S32, 0}, {})};
    const Value where = reduce(g, {x, iota(g, {DType::S32, shape}, axes_of(shape)[dim])}, starts,
                               {{dim}}, argmax)[1];
    const Value is_large = apply(g, Fn::Lt, {splat_like(g, x, 0.95), x});
    const Value any = reduce(g, {is_large}, {splat(g, {DType::Pred, 0}, {})}, {{dim}},
                             binary_region(Fn::Or, DType::Pred))[0];
    return apply(g, Fn::Select, {any, where, apply(g, Fn::Not, {where})});
  });
}

TEST_P(Templates, PoolingAndItsGradient) {
  Graph keep;
  const Values pair{f32(keep, {}), f32(keep, {})};
  keep.results = {apply(keep, Fn::Le, {pair[1], pair[0]})};
  check(3, [&](Graph& g) {
    const Value x = f32(g, random_image());
    const std::vector<Window> windows = random_windows(g.shape(x));
    const Value lowest = splat(g, Scalar::of(DType::F32, -2), {});
    const Value pooled =
        reduce_windows(g, {x}, {lowest}, windows, binary_region(Fn::Max, DType::F32))[0];
    return select_and_scatter(g, x, pooled, splat(g, {DType::F32, 0}, {}), windows, keep,
                              binary_region(Fn::Add, DType::F32));
  });
}

TEST_P(Templates, Convolutions) {
  check(12, [&](Graph& g) { return with_epilogue(g, random_convolution(g, random_)); });
}

TEST_P(Templates, DepthwiseConvolutionAndItsFilterGradient) {
  check(
      2,
      [&](Graph& g) {
        const int64_t stride = random_.between(1, 2);
        const auto channels = random_.choice<int64_t>({6, 16});
        const Value x = f32(g, {2, 12, 12, channels});
        const Window window{3, stride, 1, 1};
        const Convolution forward{
            {0, 3, 1, 2}, {3, 2, 0, 1}, {0, 3, 1, 2}, {window, window}, channels};
        const Value y = convolve(g, x, f32(g, {3, 3, 1, channels}), forward, DType::F32);
        const Window back{
            .size = 12 / stride, .pad_low = 1, .pad_high = 2 - stride, .dilation = stride};
        return convolve(g, x, y,
                        {{3, 0, 1, 2}, {3, 0, 1, 2}, {2, 3, 0, 1}, {back, back}, 1, channels},
                        DType::F32);
      },
      5e-5);
}

TEST_P(Templates, ProductsWithAnyTileAndSplit) {
  const DeviceProfile& device = device_as(GetParam()).profile();
  Graph g;
  for (int i = 0; i < 10; ++i) {
    const auto size = [&] { return random_.choice<int64_t>({3, 5, 16, 20, 33, 64, 70}); };
    const Shape sizes{random_.between(1, 2), size(), size(), size()};
    const auto shuffled = [&](const Ints& labels) { return pick(labels, random_.permutation(3)); };
    const Contraction labels{shuffled({0, 1, 3}), shuffled({0, 2, 3}), shuffled({0, 1, 2})};
    const Value lhs = f32(g, pick(sizes, labels.lhs));
    g.results.push_back(
        with_epilogue(g, contract(g, lhs, f32(g, pick(sizes, labels.rhs)), labels, DType::F32)));
  }
  const TileChooser any = [&](const ProductSize& size, Splitting /*splitting*/) {
    return TileChoice{random_.choice(candidate_tiles(device)), random_.one_in(3) ? 32 : size.k};
  };
  expect_as_interpreted(GetParam(), g,
                        {{.specialization = Specialization::Always, .choose_tile = any}});
}

TEST_P(Templates, ProductsOfOtherTypesAndThinShapes) {
  check(6, [&](Graph& g) {
    const auto dtype = random_.choice<DType>({DType::F32, DType::F16, DType::BF16, DType::S32});
    const Shape sizes{random_.choice<int64_t>({1, 2, 9}), random_.choice<int64_t>({1, 12, 32}),
                      random_.choice<int64_t>({1, 37, 64})};
    const Contraction labels{{0, 2}, random_.one_in(2) ? Ints{1, 2} : Ints{2, 1}, {0, 1}};
    const Value lhs = g.add_parameter({dtype, pick(sizes, labels.lhs)});
    return contract(g, lhs, g.add_parameter({dtype, pick(sizes, labels.rhs)}), labels,
                    arithmetic_type(dtype));
  });
}

TEST_P(Templates, WinogradInAllDirections) {
  // A device on which traffic and launches are free, so that small images are worth it.
  DeviceProfile device = profile_of(Target::SmallGpu);
  device.bytes_per_second = 1e15;
  device.seconds_per_launch = 0;
  Graph g;
  for (const bool is_gradient : {false, true}) {
    const Shape extent{random_.between(7, 8), random_.between(14, 16)};
    const int64_t padding = random_.between(0, 1);
    const bool channels_first = random_.one_in(3);
    Ints layout = channels_first ? Ints{0, 1, 2, 3} : Ints{0, 3, 1, 2};
    const auto image = [&](int64_t channels, int64_t margin) {
      const Shape shape{2, channels, extent[0] + margin, extent[1] + margin};
      return f32(g, channels_first ? shape : pick(shape, Ints{0, 2, 3, 1}));
    };
    const Value x = image(32, 2 - 2 * padding);
    const Value other = is_gradient ? image(33, 0) : f32(g, {3, 3, 32, 33});
    const auto windows = mapped(
        extent, [&](int64_t size) { return Window{is_gradient ? size : 3, 1, padding, padding}; });
    if (is_gradient) std::swap(layout[0], layout[1]);
    const Convolution how = is_gradient ? Convolution{layout, layout, {2, 3, 0, 1}, windows}
                                        : Convolution{layout, {3, 2, 0, 1}, layout, windows};
    g.results.push_back(
        with_epilogue(g, convolve(g, apply(g, Fn::Abs, {x}), other, how, DType::F32)));
  }
  const Graph rewritten = use_winograd(g, device);
  ASSERT_THAT(show(rewritten), testing::Not(testing::HasSubstr("convolution")));
  Device& target = device_as(GetParam());
  const Executable executable(target, {"test", rewritten}, {.arena_limit = 0});
  std::vector<Tensor> arguments = random_.arguments(g);
  // These must reach only the results whose windows hold them.
  for (const double extreme : {1.0, double{INFINITY}, double{NAN}}) {
    for (Tensor& image : arguments) {
      if (image.type.rank() == 4 && image.type.shape[0] == 2 && contains(image.type.shape, 32))
        image.set(image.type.elements() / 5, Scalar::of(DType::F32, extreme));
    }
    const std::vector<Tensor> actual = run_on(target, executable, arguments);
    const std::vector<Tensor> expected = interpret(g, arguments);
    // Sums of some 300 terms, of about 6 in size.
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(are_close(actual[i], expected[i], 2e-4)) << extreme;
  }
}

TEST_P(Templates, AnInfiniteWeightOfATransposedConvolutionMeetsNoPadding) {
  for (const auto mode : {Specialization::Always, Specialization::Never}) {
    Graph g;
    // Tiles, with and without phases; a sum that is split; depthwise; and Winograd's algorithm.
    for (const Ints& kind : std::vector<Ints>{
             {6, 9, 1, 1}, {6, 9, 2, 1}, {300, 3, 1, 1}, {4, 5, 1, 4}, {32, 8, 1, 1}}) {
      const int64_t channels = kind[0];
      const PlainConvolution how{std::vector<Window>(2, {3, kind[2], 1, 1}), kind[3]};
      const int64_t side = how.windows[0].positions(kind[1]);
      const Shape image{2, channels > 32 ? 8 : channels, kind[1], kind[1]};
      const Expr back(g, f32(g, {2, channels, side, side}));
      const Expr filter(g, f32(g, {channels, image[1] / how.groups, 3, 3}));
      g.results.push_back(how.input_gradient(back, filter, image).value());
    }
    std::vector<Tensor> arguments = random_.arguments(g);
    for (size_t i = 1; i < arguments.size(); i += 2) {
      arguments[i].set(0, Scalar::of(DType::F32, INFINITY));
      arguments[i].set(arguments[i].type.elements() - 1, Scalar::of(DType::F32, NAN));
    }
    expect_as_interpreted(GetParam(), g, {{.specialization = mode}, 2e-4, arguments});
  }
}

TEST_P(Templates, RowsInStages) {
  check(4, [&](Graph& g) {
    const Shape shape{random_.between(1, 9), random_.choice<int64_t>({3, 10, 64, 100, 517})};
    const auto along_rows = [&](Value v) { return broadcast(g, v, shape, {0}); };
    const Value x = f32(g, shape);
    const Value top = reduce(g, {x}, {splat(g, Scalar::of(DType::F32, -2), {})}, {{1}},
                             binary_region(Fn::Max, DType::F32))[0];
    const Value raised = apply(g, Fn::Exp, {apply(g, Fn::Sub, {x, along_rows(top)})});
    const Value totals = sum(g, raised, {1});
    // Another row's total must not be read before it is there.
    return apply(g, Fn::Div,
                 {raised, along_rows(random_.one_in(4) ? reverse(g, totals, {0}) : totals)});
  });
}

TEST_P(Templates, Transposes) {
  check(3, [&](Graph& g) {
    const Shape shape{random_.between(1, 2), random_.choice<int64_t>({50, 64, 97}),
                      random_.between(100, 130)};
    return with_epilogue(g, transpose(g, f32(g, shape), {0, 2, 1}));
  });
}

TEST_P(Templates, GathersAndScatters) {
  check(6, [&](Graph& g) {
    const Shape shape{random_.between(2, 18), random_.choice<int64_t>({1, 5, 16})};
    const auto count = random_.choice<int64_t>({1, 7, 64});
    const bool has_windows = random_.one_in(2);
    const Indexing how{
        has_windows ? Ints{1, 2} : Ints{1}, has_windows ? Ints{} : Ints{0}, {}, {}, {0}, 1};
    const auto indices = [&] {
      return g.add_parameter({random_.choice<DType>({DType::S32, DType::S64, DType::U8}), {count}});
    };
    const Value x = f32(g, shape);
    const Value rows = gather(g, x, indices(), how,
                              has_windows ? Shape{count, 2, shape[1]} : Shape{count, shape[1]});
    const Value added =
        scatter(g, x, indices(), rows, how, false, binary_region(Fn::Add, DType::F32));
    const Values starts{g.add_parameter({DType::S32, {}}), g.add_parameter({DType::S32, {}})};
    return dynamic_update_slice(g, added, dynamic_slice(g, added, {starts[1], starts[0]}, {2, 1}),
                                starts);
  });
}

TEST_P(Templates, ManyUpdatesOfFewElementsAreAddedInParts) {
  for (const DType dtype : {DType::S32, DType::F32}) {
    const int64_t width = dtype == DType::S32 ? 1 : 3;
    Graph g;
    // Some of the indices lie outside.
    g.results = {scatter(g, g.add_parameter({dtype, {18, width}}),
                         g.add_parameter({DType::S32, {3001}}),
                         g.add_parameter({dtype, {3001, width}}), {{1}, {0}, {}, {}, {0}, 1}, false,
                         binary_region(Fn::Add, dtype))};
    expect_as_interpreted(GetParam(), g);
    const std::string plan = show(compile({"test", g}, profile_of(GetParam()), {}));
    // A device of four lanes is filled by fewer parts.
    const int64_t parts = GetParam() == Target::Rx580 ? 128 : power_below(32 / width);
    EXPECT_EQ(plan.find(text("[{},18,{}]", parts, width)) == std::string::npos,
              GetParam() == Target::Cpu)
        << plan;
  }
}

TEST_P(Templates, OneBuildServesTwoShapes) {
  const std::vector<std::function<Value(Graph&, int64_t, int64_t)>> programs{
      [](Graph& g, int64_t m, int64_t n) {
        const Value x = f32(g, {m, n});
        const Value scale = splat_like(g, x, static_cast<double>(m));
        return apply(g, Fn::Add,
                     {apply(g, Fn::Mul, {x, scale}), broadcast(g, f32(g, {n}), {m, n}, {1})});
      },
      [](Graph& g, int64_t m, int64_t n) { return sum(g, f32(g, {m, n}), {1}); },
      [](Graph& g, int64_t m, int64_t n) {
        const Value a = f32(g, {m, n / 8});
        return contract(g, a, f32(g, {n / 8, n}), {{0, 1}, {1, 2}, {0, 2}}, DType::F32);
      }};
  for (const auto& program : programs) {
    Graph first;
    first.results = {program(first, 43, 73)};
    expect_as_interpreted(GetParam(), first, {{}});
    const int64_t known = stats().kernels_built + stats().kernels_loaded;
    Graph second;
    second.results = {program(second, 37, 107)};
    expect_as_interpreted(GetParam(), second, {{}});
    EXPECT_EQ(stats().kernels_built + stats().kernels_loaded, known) << show(second);
  }
}

/// Values with several users, of which some are stored and some computed twice.
TEST_P(Templates, RandomGraphs) {
  for (int round = 0; round < 2; ++round) {
    Graph g;
    const Shape shape = random_.shape(2, 600);
    Values pool{f32(g, shape), f32(g, shape)};
    while (pool.size() < 20) {
      const Value a =
          pool[random_.between(std::max<int64_t>(std::ssize(pool) - 4, 0), std::ssize(pool) - 1)];
      const int64_t dim = random_.between(0, 1);
      const std::vector<Value> options{
          apply(g, random_.choice<Fn>({Fn::Add, Fn::Mul, Fn::Max}), {a, random_.choice(pool)}),
          apply(g, Fn::Tanh, {a}),
          reverse(g, a, {dim}),
          reshape(g, transpose(g, a, {1, 0}), shape),
          apply(g, Fn::Sin, {broadcast(g, sum(g, a, {dim}), shape, {1 - dim})}),
      };
      pool.push_back(random_.choice(options));
    }
    g.results = {pool.back(), random_.choice(pool), random_.choice(pool),
                 apply(g, Fn::Neg, {pool[0]})};
    // With donation, and temporaries that share an arena.
    Device& device = device_as(GetParam());
    const std::vector<Tensor> arguments = random_.arguments(g);
    const auto actual =
        run_on(device, Executable(device, {"random", g, {0, -1, -1, 1}}), arguments);
    const auto expected = interpret(g, arguments);
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(are_close(actual[i], expected[i], 2e-3)) << show(g);
  }
}

ANYGPU_ON_EVERY_TARGET(Templates);

/// Each of the operands' tiles, on a product of random sizes and layouts.
void expect_tiles_agree(Device& device, Operands operands, DType dtype, Precision precision,
                        double tolerance, int64_t one_in = 1) {
  Random random(6);
  for (const Tile& tile : candidate_tiles(device.profile(), operands)) {
    ASSERT_NE(tile.inner, Inner::Plain);
    if (!random.one_in(one_in)) continue;
    const auto size = [&] { return random.choice<int64_t>({5, 20, 33, 64, 72, 136}); };
    const Shape sizes{size(), size(), size()};
    const auto shuffled = [&](const Ints& labels) { return pick(labels, random.permutation(2)); };
    const Contraction labels{shuffled({0, 2}), shuffled({1, 2}), shuffled({0, 1}), precision};
    Graph g;
    const Value lhs = g.add_parameter({dtype, pick(sizes, labels.lhs)});
    g.results = {
        contract(g, lhs, g.add_parameter({dtype, pick(sizes, labels.rhs)}), labels, DType::F32)};
    const Strategy options{.specialization = Specialization::Always,
                           .choose_tile = [&](const ProductSize& asked, Splitting) {
                             return TileChoice{tile, asked.k};
                           }};
    const Executable executable(device, {"test", g}, options);
    std::vector<Tensor> arguments = random.arguments(g);
    EXPECT_TRUE(
        are_close(run_on(device, executable, arguments)[0], interpret(g, arguments)[0], tolerance))
        << show(g);
    // Small whole numbers leave nothing to round.
    for (Tensor& argument : arguments) {
      for (int64_t i = 0; i < argument.type.elements(); ++i)
        argument.set(i, Scalar::of(dtype, std::round(3 * argument.at(i).real())));
    }
    EXPECT_TRUE(are_close(run_on(device, executable, arguments)[0], interpret(g, arguments)[0], 0))
        << show(g);
  }
}

TEST(MatrixUnits, EveryTileAgreesWithTheInterpreter) {
  Device device(test_device_info());
  if (!device.profile().matrix_unit) GTEST_SKIP() << "the device has none";
  expect_tiles_agree(device, Operands::Float16, DType::F16, Precision::Full, 1e-5);
  expect_tiles_agree(device, Operands::BFloat16, DType::BF16, Precision::Full, 1e-5);
  if (inner_for(Operands::TensorFloat32, device.profile()) == Inner::Plain) return;
  expect_tiles_agree(device, Operands::TensorFloat32, DType::F32, Precision::TensorFloat32, 1e-2);
}

TEST(PipelinedTemplates, AgreeWithTheInterpreterOnEvenAndOddStages) {
  DeviceProfile profile = known_profile("rx580");
  profile.unrolled_terms = 32;
  Device device(test_device_as(profile));
  const std::vector<Tile> tiles = filtered(
      candidate_tiles(profile), [&](const Tile& tile) { return is_pipelined(tile, profile); });
  ASSERT_FALSE(tiles.empty());
  Random random(1);
  Graph g;
  for (const int64_t k : {5, 16, 24, 32, 37, 45}) {
    const Shape sizes{random.choice<int64_t>({36, 67}), random.choice<int64_t>({40, 33}), k};
    const auto shuffled = [&](const Ints& labels) { return pick(labels, random.permutation(2)); };
    const Contraction labels{shuffled({0, 2}), shuffled({1, 2}), {0, 1}};
    const Value lhs = f32(g, pick(sizes, labels.lhs));
    g.results.push_back(contract(g, lhs, f32(g, pick(sizes, labels.rhs)), labels, DType::F32));
  }
  const TileChooser any = [&](const ProductSize& size, Splitting /*splitting*/) {
    return TileChoice{random.choice(tiles), size.k};
  };
  const Executable executable(device, {"test", g},
                              {.specialization = Specialization::Always, .choose_tile = any});
  const std::vector<Tensor> arguments = random.arguments(g);
  const std::vector<Tensor> actual = run_on(device, executable, arguments);
  const std::vector<Tensor> expected = interpret(g, arguments);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(are_close(actual[i], expected[i], 1e-5)) << i;
}

TEST(PackedHalves, TilesAgreeWithTheInterpreter) {
  Device device(test_device_as(known_profile("vega56")));
  expect_tiles_agree(device, Operands::LooseFloat16, DType::F16, Precision::Float16, 2e-2, 5);
}

TEST(PackedHalves, TheErrorOfALongSumIsAsStated) {
  Device device(test_device_as(known_profile("vega56")));
  Graph g;
  const Value x = g.add_parameter({DType::F16, {32, 4096}});
  const Value y = g.add_parameter({DType::F16, {32, 4096}});
  g.results = {contract(g, x, y, {{0, 1}, {2, 1}, {0, 2}, Precision::Float16}, DType::F32)};
  const std::vector<Tensor> arguments = Random(1).arguments(g);
  const Tensor actual =
      run_on(device, Executable(device, {"test", g}, {.specialization = Specialization::Always}),
             arguments)[0];
  const Tensor expected = interpret(g, arguments)[0];
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < actual.type.elements(); ++i) {
    error = std::hypot(error, actual.at(i).real() - expected.at(i).real());
    size = std::hypot(size, expected.at(i).real());
  }
  EXPECT_THAT(error / size, testing::AllOf(testing::Gt(1e-4), testing::Lt(1e-3)));
}

}  // namespace
}  // namespace anygpu
