#include "ops/control.hpp"

#include "ops/indexing.hpp"
#include "runtime/stats.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

constexpr Target kTarget = Target::SmallGpu;

/// Makes random nests of loops and branches, on integers, so that any stray write shows.
class Nester {
 public:
  explicit Nester(uint64_t seed) : random_(seed) {}

  /// From three vectors to three.
  Values block(Graph& g, Values pool, int depth) {
    for (int64_t step = random_.between(1, 4); step > 0; --step) {
      const Values given = three_of(pool);
      pool = concat(pool, depth > 0 && !random_.one_in(3) ? nest(g, given, depth - 1)
                                                          : Values{arithmetic(g, given)});
    }
    return three_of(random_.one_in(2) ? pool : sublist(pool, pool.size() - 3));
  }

 private:
  Values three_of(const Values& pool) {
    return {random_.choice(pool), random_.choice(pool), random_.choice(pool)};
  }

  Value arithmetic(Graph& g, const Values& in) {
    if (random_.one_in(4))
      return dynamic_update_slice(g, in[0], slice_dim(g, in[1], 0, 0, 8), {digit(g, in)});
    if (random_.one_in(4)) return broadcast(g, sum(g, in[0], {0}), g.shape(in[0]));
    const Value other = random_.one_in(2) ? in[1] : reverse(g, in[1], {0});
    const Value made = apply(g, Fn::Sub, {in[0], other});
    return random_.one_in(2) ? made : g.add(Materialize{}, {made}, g.type(made));
  }

  /// From 0 to 3.
  Value digit(Graph& g, const Values& in) {
    const Value total = sum(g, arithmetic(g, in), {0});
    return apply(g, Fn::And, {total, splat_like(g, total, 3)});
  }

  Values nest(Graph& g, const Values& in, int depth) {
    if (random_.one_in(3)) {
      return counted_loop(g, random_.between(0, 3), in, [&](Graph& body, Value, const Values& now) {
        return block(body, now, depth);
      });
    }
    if (random_.one_in(2)) return uncounted_loop(g, in, depth);
    std::vector<Graph> regions(random_.between(2, 3));
    for (Graph& region : regions) {
      const Values given = mapped(in, [&](Value v) { return region.add_parameter(g.type(v)); });
      region.results = block(region, given, depth);
    }
    return g.add(Branch{}, concat({digit(g, in)}, in), g.types(in), regions);
  }

  Values uncounted_loop(Graph& g, const Values& in, int depth) {
    const auto goes_on = [&](Graph& region, const Values& now) {
      return Values{apply(region, Fn::Le, {now[3], digit(region, now)})};
    };
    const auto trip = [&](Graph& body, const Values& now) {
      const Value count = apply(body, Fn::Add, {now[3], splat_like(body, now[3], 1)});
      return concat(block(body, sublist(now, 0, 3), depth), {count});
    };
    return sublist(loop_while(g, concat(in, {splat(g, {DType::S32, 0}, {})}), goes_on, trip), 0, 3);
  }

  Random random_;
};

TEST(Control, AConditionDoesNotOverwriteAStateThatTradesPlaces) {
  Random random(5);
  for (int round = 0; round < 12; ++round) {
    Graph g;
    const Values state{f32(g, {64}), f32(g, {64})};
    const auto limit = static_cast<double>(random.between(100, 500));
    const auto goes_on = [&](Graph& region, const Values& in) {
      const Value raised = apply(region, Fn::Abs, {in[0]});
      const Value kept = region.add(Materialize{}, {raised}, region.type(raised));
      const Value total = sum(region, kept, {0});
      return Values{apply(region, Fn::Lt, {total, splat_like(region, total, limit)})};
    };
    g.results = loop_while(g, state, goes_on, [&](Graph& body, const Values& in) {
      const Value grown = apply(body, Fn::Add, {in[0], splat_like(body, in[0], 1)});
      return Values{reverse(body, grown, {0}), reverse(body, random.choice(in), {0})};
    });
    expect_as_interpreted(kTarget, g, {.tolerance = 0});
  }
}

TEST(Control, OnlyABranchThatIsLongOrNotElementwiseMakesTheHostWait) {
  const auto waits = [](int64_t size, bool sums) {
    Graph g;
    Graph skip;
    skip.results = {f32(skip, {size})};
    Graph act;
    act.results = {apply(act, Fn::Neg, {f32(act, {size})})};
    if (sums) act.results = {broadcast(act, sum(act, act.results[0], {0}), {size})};
    const Value x = f32(g, {size});
    g.results = g.add(Branch{}, {g.add_parameter({DType::S32, {}}), x}, {g.type(x)}, {skip, act});
    const Plan plan = compile({"test", g, {0}}, known_profile("rx580"));
    EXPECT_THAT(plan.results, testing::ElementsAre(0));
    return std::holds_alternative<Choose>(plan.commands.back().action);
  };
  EXPECT_FALSE(waits(100, false));
  EXPECT_TRUE(waits(100, true));
  EXPECT_TRUE(waits(100'000'000, false));
}

TEST(Control, RegionsThatAreNotChosenLeaveNoTrace) {
  std::vector<Graph> regions(3);
  const std::array functions{Fn::Log, Fn::Neg, Fn::Sqrt};
  for (size_t i = 0; i < regions.size(); ++i)
    regions[i].results = {apply(regions[i], functions.at(i), {f32(regions[i], {50})})};
  Graph g;
  const Values given{g.add_parameter({DType::S32, {}}), f32(g, {50})};
  g.results = g.add(Branch{}, given, {g.type(given[1])}, regions);
  std::vector<Tensor> arguments = Random(0).arguments(g);
  for (const int64_t selector : {-1, 0, 1, 2, 3}) {
    arguments[0].set(0, Scalar::of_integer(DType::S32, selector));
    const int64_t before = stats().bytes_downloaded;
    expect_as_interpreted(kTarget, g, {.arguments = arguments});
    EXPECT_EQ(stats().bytes_downloaded - before, 4 * 50);
  }
}

TEST(Control, AStateThatIsNotReadAfterItsLoopKeepsItsPlace) {
  Program program{"test", {}, {0}};
  Graph& g = program.graph;
  const Values state{f32(g, {8}), f32(g, {8})};
  g.results = {counted_loop(g, 3, state, [](Graph& body, Value /*trip*/, const Values& in) {
    return Values{apply(body, Fn::Neg, {in[0]}), apply(body, Fn::Sub, {in[0], in[1]})};
  })[1]};
  const std::vector<Tensor> arguments = Random(0).arguments(g);
  Device& device = device_as(kTarget);
  EXPECT_TRUE(are_close(run_on(device, Executable(device, program), arguments)[0],
                        interpret(g, arguments)[0], 0));
}

TEST(Control, ABriefKernelInALoopGetsOnePointerForAllThatItReadsInAnArena) {
  Graph g;
  Values state;
  for (const DType dtype : {DType::F32, DType::F16, DType::S8, DType::F32, DType::S32, DType::F32})
    state.push_back(apply(g, Fn::Neg, {g.add_parameter({dtype, {40}})}));
  const Values last = counted_loop(g, 101, state, [](Graph& body, Value /*trip*/, Values in) {
    Value total = in[0];
    for (const size_t i : {1, 2, 4, 5})
      total = apply(body, Fn::Add, {total, convert(body, in[i], DType::F32)});
    in[0] = apply(body, Fn::Max, {total, in[3]});
    in[3] = reverse(body, apply(body, Fn::Sub, {in[3], in[5]}), {0});
    return in;
  });
  g.results = {apply(g, Fn::Sub, {last[0], last[3]})};

  const Plan plan = compile({"test", g}, profile_of(kTarget));
  const auto loop = std::ranges::find_if(plan.commands, [](const Command& command) {
    return std::holds_alternative<Repeat>(command.action);
  });
  ASSERT_NE(loop, plan.commands.end());
  int64_t saved = 0;
  for (const Command& command : std::get<Repeat>(loop->action).body) {
    const auto& launch = std::get<Launch>(command.action);
    saved += std::ssize(launch.buffers) -
             std::ranges::count(parameters_of(*plan.kernels[launch.kernel].code),
                                KernelParameter::Kind::Pointer, &KernelParameter::kind);
  }
  EXPECT_GE(saved, 3);
  for (const int64_t limit : {1 << 20, 512})
    expect_as_interpreted(kTarget, g, {.options = {.arena_limit = limit}});
}

TEST(Control, RandomNestsAgreeWithTheInterpreter) {
  Device& device = device_as(kTarget);
  for (int seed = 0; seed < 32; ++seed) {
    Program program{"nest", {}, seed % 2 == 0 ? Aliases{0, 1, 2} : Aliases{}};
    Graph& g = program.graph;
    const Type vector{DType::S32, {40}};
    const Values given{g.add_parameter(vector), g.add_parameter(vector), g.add_parameter(vector)};
    g.results = Nester(seed).block(g, given, 2);
    g.results.push_back(apply(g, Fn::Neg, {g.results[0]}));
    const std::vector<Tensor> arguments = Random(seed).arguments(g);
    const auto how = seed % 4 < 2 ? Specialization::Automatic : Specialization::Always;
    const Executable executable(device, program,
                                seed % 3 == 0 ? Strategy{.specialization = how}.for_less_memory()
                                              : Strategy{.specialization = how});
    const std::vector<Tensor> actual = run_on(device, executable, arguments);
    const std::vector<Tensor> expected = interpret(g, arguments);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(are_close(actual[i], expected[i], 0)) << "seed " << seed << ", result " << i;
  }
}

}  // namespace
}  // namespace anygpu
