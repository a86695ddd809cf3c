#include "ops/control.hpp"
#include "ops/indexing.hpp"
#include "runtime/self_test.hpp"
#include "runtime/stats.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

constexpr Target kTarget = Target::SmallGpu;

Program halving(const Shape& shape) {
  Program program{"halve", {}, {0}};
  Graph& g = program.graph;
  const Value x = f32(g, shape);
  g.results = {apply(g, Fn::Mul, {x, splat_like(g, x, 0.5)})};
  return program;
}

Buffer eights(Device& device, int64_t count) {
  const Tensor tensor = Tensor::from({DType::F32, {count}}, std::vector<double>(count, 8));
  return device.upload(tensor.type, tensor.bytes);
}

TEST(Plans, ACountedLoopSwapsItsStateAndNeverReadsBack) {
  Graph g;
  const Values state{f32(g, {5, 3}), f32(g, {5, 3}), f32(g, {6, 3}), f32(g, {5, 3})};
  g.results = counted_loop(g, 6, state, [](Graph& body, Value trip, const Values& in) {
    const Value next = apply(body, Fn::Add, {reverse(body, in[0], {0}), in[3]});
    const Value row = reshape(body, sum(body, next, {0}), {1, 3});
    return Values{in[1], next,
                  dynamic_update_slice(body, in[2], row, {trip, splat_like(body, trip, 0)})};
  });
  g.results.push_back(apply(g, Fn::Neg, {state[0]}));
  const int64_t before = stats().bytes_downloaded;
  expect_as_interpreted(kTarget, g);
  EXPECT_EQ(stats().bytes_downloaded - before, 4 * (4 * 15 + 18));
}

TEST(Plans, AStackStartsAsACopyOnlyIfSomeOfThatIsSeen) {
  enum class Case : uint8_t { Filled, FewerTrips, NarrowRows, OneRow, Read };
  for (const Case one :
       {Case::Filled, Case::FewerTrips, Case::NarrowRows, Case::OneRow, Case::Read}) {
    Graph g;
    const Values state{f32(g, {5, 3}), f32(g, {1, one == Case::NarrowRows ? 2 : 3})};
    const auto trip = [&](Graph& body, Value counter, const Values& in) {
      const Value zero = splat_like(body, counter, 0);
      const Value row = one == Case::Read ? slice_dim(body, in[0], 0, 4, 5) : in[1];
      return Values{dynamic_update_slice(body, in[0], apply(body, Fn::Neg, {row}),
                                         {one == Case::OneRow ? zero : counter, zero})};
    };
    g.results = {counted_loop(g, one == Case::FewerTrips ? 4 : 5, state, trip)[0]};
    const Plan plan = compile({"test", g}, profile_of(kTarget));
    const bool copies = std::ranges::any_of(plan.commands, [&](const Command& command) {
      const auto* copy = std::get_if<Copy>(&command.action);
      return copy != nullptr && copy->from == 0;
    });
    EXPECT_EQ(copies, one != Case::Filled) << show(plan);
    expect_as_interpreted(kTarget, g);
  }
}

TEST(Plans, ALoopWithABranchRunsOverSeveralArenas) {
  const Type vector{DType::F32, {300}};
  Graph condition;
  const Value total = sum(condition, condition.add_parameter(vector), {0});
  condition.results = {apply(condition, Fn::Lt, {total, splat_like(condition, total, 5000)})};
  std::vector<Graph> branches(2);
  branches[0].results = {branches[0].add_parameter(vector)};
  branches[1].results = {reverse(branches[1], branches[1].add_parameter(vector), {0})};
  Graph body;
  const Value x = body.add_parameter(vector);
  const Value whole = convert(body, reshape(body, slice_dim(body, x, 0, 0, 1), {}), DType::S32);
  const Value selector = apply(body, Fn::Rem, {whole, splat_like(body, whole, 3)});
  const Value chosen = body.add(Branch{}, {selector, x}, {vector}, branches)[0];
  body.results = {apply(body, Fn::Add, {chosen, splat_like(body, x, 1)})};
  Graph g;
  g.results = g.add(Loop{}, {g.add_parameter(vector)}, {vector}, {condition, body});
  const Strategy options = Strategy{.arena_limit = 0}.for_less_memory();
  EXPECT_GT(compile({"test", g}, profile_of(kTarget), options).arena_bytes.size(), 1);
  expect_as_interpreted(kTarget, g, {options});
  expect_as_interpreted(kTarget, g);
}

TEST(Plans, ALoopTakesSizesAtRunTimeOnlyIfItIsShortAndItsProgramSmall) {
  const auto takes_sizes = [](int64_t trips, int products) {
    Graph g;
    Value x = f32(g, {8, 8});
    for (int i = 0; i < products; ++i) x = contract(g, x, x, {{0, 1}, {1, 2}, {0, 2}}, DType::F32);
    g.results = counted_loop(g, trips, {x}, [](Graph& body, Value /*trip*/, const Values& in) {
      return Values{apply(body, Fn::Tanh, {in[0]})};
    });
    const Plan plan = compile({"test", g}, profile_of(Target::SmallGpu));
    const Command& trip = std::get<Repeat>(plan.commands.back().action).body.at(0);
    return !std::get<Launch>(trip.action).scalars.empty();
  };
  EXPECT_TRUE(takes_sizes(10, 1));
  EXPECT_FALSE(takes_sizes(200, 1));
  EXPECT_FALSE(takes_sizes(10, 20));
}

TEST(Donation, UpdatesInPlaceAndAllocatesNothing) {
  Device& device = device_as(kTarget);
  const Executable halve(device, halving({100}));
  Buffer x = eights(device, 100);
  const auto* memory = x.memory.get();
  const int64_t allocations = stats().allocations;
  for (int step = 0; step < 3; ++step) x = halve.run({{&x, true}}).results[0];
  EXPECT_EQ(x.memory.get(), memory);
  EXPECT_EQ(stats().allocations, allocations);
  EXPECT_EQ(device.download(x).at(99).real(), 1);
}

TEST(Donation, ABranchUpdatesInPlace) {
  Graph g;
  const Value x = f32(g, {100});
  Graph skip;
  skip.results = {f32(skip, {100})};
  g.results = g.add(Branch{}, {g.add_parameter({DType::S32, {}}), x}, {g.type(x)},
                    {skip, halving({100}).graph});
  const Plan plan = compile({"test", g, {0}}, profile_of(kTarget), Strategy().for_less_memory());
  EXPECT_THAT(plan.results, testing::ElementsAre(0));
  EXPECT_TRUE(std::get<Choose>(plan.commands.at(0).action).branches[0].empty()) << show(plan);
}

TEST(Donation, BranchesMayShuffleAndRepeatWhatTheyOverwrite) {
  Device& device = device_as(kTarget);
  Random random(3);
  const std::vector<Type> types(3, {DType::F32, {300}});
  const auto parameters = [&](Graph& graph) {
    return mapped(types, [&](const Type& type) { return graph.add_parameter(type); });
  };
  const auto three_of = [&](const Values& pool) {
    return mapped(types, [&](const Type& /*type*/) { return random.choice(pool); });
  };
  for (int round = 0; round < 60; ++round) {
    std::vector<Graph> regions(2);
    for (Graph& region : regions) {
      Values pool = parameters(region);
      pool.push_back(apply(region, Fn::Sub, {pool[0], pool[1]}));
      pool.push_back(reverse(region, random.choice(pool), {0}));
      region.results = three_of(pool);
    }
    Graph g;
    const Values given = parameters(g);
    const Values operands = random.one_in(2) ? given : three_of(given);
    const Value given_selector = g.add_parameter({DType::S32, {}});
    const Value chosen = apply(g, Fn::Mul, {given_selector, given_selector});
    g.results = g.add(Branch{}, concat({chosen}, operands), types, regions);
    if (random.one_in(3)) g.results.push_back(apply(g, Fn::Sub, {g.results[0], given[1]}));
    // A program that saves memory keeps its branches.
    const Executable executable(device, {"test", g, {0, 1, 2}},
                                round % 4 != 0 ? Strategy().for_less_memory() : Strategy());
    std::vector<Tensor> arguments = random.arguments(g);
    for (const int64_t selector : {0, 1}) {
      arguments[3].set(0, Scalar::of_integer(DType::S32, selector));
      EXPECT_EQ(run_on(device, executable, arguments), interpret(g, arguments)) << show(g);
    }
  }
}

TEST(Donation, LeavesMemoryAloneThatOthersStillSee) {
  Device& device = device_as(kTarget);
  const Executable halve(device, halving({100}));
  const Buffer x = eights(device, 100);
  EXPECT_EQ(device.download(halve.run({{&x, false}}).results[0]).at(0).real(), 4);
  const std::vector<Buffer> sharers{x};
  EXPECT_EQ(device.download(halve.run({{&x, true}}).results[0]).at(0).real(), 4);
  EXPECT_EQ(device.download(sharers[0]).at(0).real(), 8);
}

TEST(Running, RefusesWrongArguments) {
  Device& device = device_as(kTarget);
  const Executable halve(device, halving({100}));
  const Buffer x = eights(device, 7);
  EXPECT_THAT([&] { halve.run({{&x}}); }, fails_with("should be f32[100], not f32[7]"));
  EXPECT_THAT([&] { halve.run({}); }, fails_with("takes 1 arguments"));
  const Buffer elsewhere = eights(device_as(Target::Cpu), 100);
  EXPECT_THAT([&] { halve.run({{&elsewhere}}); }, fails_with("lies on another device"));
}

TEST(Running, OutOfMemorySaysWhyAndLosesNothing) {
  backend::DeviceInfo info = test_device_info();
  info.profile.memory_bytes = 1 << 20;
  Device device(info);
  Program greedy = halving({100});
  greedy.graph.results.push_back(
      broadcast(greedy.graph, greedy.graph.results[0], {10000, 100}, {1}));
  const Buffer x = eights(device, 100);
  EXPECT_THAT([&] { Executable(device, greedy).run({{&x, true}}); },
              fails_with("halve needs 3.8 MiB (largest tensor f32[10000,100]"));
  EXPECT_EQ(device.download(Executable(device, halving({100})).run({{&x}}).results[0]).at(0).real(),
            4);
}

TEST(Running, WorksFromSeveralThreads) {
  Device& device = device_as(kTarget);
  const Executable halve(device, halving({100}));
  auto threads = mapped(sequence(4), [&](int64_t) {
    return std::thread([&] {
      for (int round = 0; round < 20; ++round) {
        const Buffer x = eights(device, 100);
        EXPECT_EQ(device.download(halve.run({{&x, true}}).results[0]).at(50).real(), 4);
      }
    });
  });
  for (std::thread& thread : threads) thread.join();
}

TEST(Uploads, SurviveManyLapsOfTheRing) {
  Device& device = device_as(kTarget);
  Random random(5);
  std::vector<std::pair<std::string, Buffer>> sent;
  for (int i = 0; i < 40; ++i) {
    const std::string bytes(random.between(1, 5'000'000), static_cast<char>(i));
    sent.emplace_back(bytes, device.upload({DType::U8, {std::ssize(bytes)}}, bytes));
  }
  for (const auto& [bytes, buffer] : sent) EXPECT_TRUE(device.download(buffer).bytes == bytes);
}

TEST(Uploads, ArriveWholeWhenSeveralCoresCopy) {
  const auto context = test_device_info().backend->open(test_device_info());
  Uploader uploader(*context, 16);
  for (const int64_t size : {2'100'001, 3'500'003, 8'388'609, 41'000'007}) {
    std::string bytes(size, '\0');
    for (int64_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(1 + i % 251);
    const auto memory = context->allocate(size);
    uploader.upload(*memory, 0, bytes);
    std::string back(size, '\0');
    context->read(*memory, 0, back)->wait();
    EXPECT_TRUE(back == bytes) << size;
  }
}

TEST(SelfTest, PassesAndRunsAgainOnlyForANewDriver) {
  const ScratchFolder folder;
  backend::DeviceInfo info = test_device_info();
  const auto checks_run = [&](Coverage coverage) {
    const SelfTest test = self_test(info, folder.path, coverage);
    for (const Verdict& verdict : test.verdicts) EXPECT_EQ(verdict.problem, "") << verdict.check;
    return test.verdicts.size();
  };
  const int64_t built = stats().tuning_kernels_built;
  EXPECT_EQ(checks_run(Coverage::Basics), 4);
  EXPECT_GE(stats().tuning_kernels_built - built, 4);
  EXPECT_EQ(checks_run(Coverage::Basics), 0);
  EXPECT_GE(checks_run(Coverage::All), 10);
  info.driver += " updated";
  EXPECT_EQ(checks_run(Coverage::Basics), 4);
}

}  // namespace
}  // namespace anygpu
