// The numbers of the protobuf fields that we read, by their message in XLA's schemas.
#pragma once

namespace anygpu::hlo {

// clang-format off
struct ModuleProto {
  enum { kName = 1, kComputations = 3, kEntryComputationId = 6, kInputOutputAlias = 8 };
};
struct InputOutputAlias { enum { kEntries = 1 }; };
struct AliasEntry { enum { kOutputShapeIndex = 1, kParameterNumber = 2 }; };
struct ComputationProto { enum { kInstructions = 2, kId = 5, kRootId = 6 }; };
struct Instruction {
  enum { kOpcode = 2, kShape = 3, kMetadata = 7, kLiteral = 8, kParameterNumber = 9,
         kTupleIndex = 13, kDimensions = 14, kWindow = 15, kConvolutionDimensions = 16,
         kSliceDimensions = 17, kExponentBits = 18, kMantissaBits = 19, kPaddingConfig = 21,
         kDistribution = 23, kEpsilon = 24, kFeatureIndex = 25, kCustomCallTarget = 28,
         kDotDimensions = 30, kFftType = 31, kFftLength = 32, kGatherDimensions = 33, kId = 35,
         kOperandIds = 36, kCalledComputationIds = 38, kScatterDimensions = 48,
         kFeatureGroupCount = 50, kPrecisionConfig = 51, kBatchGroupCount = 58,
         kTriangularSolveOptions = 59, kCholeskyOptions = 62, kComparisonDirection = 63,
         kUniqueIndices = 69, kRngAlgorithm = 70, kComparisonType = 72, kLargest = 85,
         kComparisonOrder = 102 };
};
struct OpMetadata { enum { kOpType = 1, kOpName = 2 }; };

struct ShapeProto { enum { kElementType = 2, kDimensions = 3, kTupleShapes = 4, kLayout = 5 }; };
struct LayoutProto { enum { kMinorToMajor = 1 }; };
struct LiteralProto {
  enum { kShape = 1, kPreds = 2, kU8s = 3, kS32s = 4, kS64s = 5, kU32s = 6, kU64s = 7, kF32s = 8,
         kF64s = 9, kTupleLiterals = 10, kF16s = 11, kC64s = 12, kBf16s = 13, kS8s = 15, kU16s = 16,
         kS16s = 17, kF8e5m2s = 19, kF8e4m3fns = 20, kS4s = 21, kU4s = 22 };
};

struct WindowProto { enum { kDimensions = 1 }; };
struct WindowDimension {
  enum { kSize = 1, kStride = 2, kPaddingLow = 3, kPaddingHigh = 4, kWindowDilation = 5,
         kBaseDilation = 6, kWindowReversal = 7 };
};
struct ConvolutionDimensions {
  enum { kKernelInputFeature = 3, kKernelOutputFeature = 4, kKernelSpatial = 6, kInputBatch = 7,
         kInputFeature = 8, kOutputBatch = 9, kOutputFeature = 10, kInputSpatial = 11,
         kOutputSpatial = 12 };
};
struct DotDimensions {
  enum { kLhsContracting = 1, kRhsContracting = 2, kLhsBatch = 3, kRhsBatch = 4 };
};
struct GatherDimensions {
  enum { kOffsetDims = 1, kCollapsedSliceDims = 2, kStartIndexMap = 3, kIndexVectorDim = 4,
         kOperandBatchingDims = 5, kStartIndicesBatchingDims = 6 };
};
struct ScatterDimensions {
  enum { kUpdateWindowDims = 1, kInsertedWindowDims = 2, kScatterDimsToOperandDims = 3,
         kIndexVectorDim = 4, kInputBatchingDims = 5, kScatterIndicesBatchingDims = 6 };
};
struct SliceDimension { enum { kStart = 1, kLimit = 2, kStride = 3 }; };
struct PaddingConfig { enum { kDimensions = 1 }; };
struct PaddingDimension { enum { kLow = 1, kHigh = 2, kInterior = 3 }; };
struct PrecisionConfig { enum { kOperandPrecision = 1 }; };
struct CholeskyOptions { enum { kLower = 1 }; };
struct TriangularSolveOptions {
  enum { kLeftSide = 1, kLower = 2, kUnitDiagonal = 3, kTransposeA = 4 };
};

struct CompileOptionsProto { enum { kExecutableBuildOptions = 3 }; };
struct BuildOptionsProto { enum { kNumReplicas = 4, kNumPartitions = 5, kDeviceAssignment = 9 }; };
struct DeviceAssignment { enum { kComputationDevices = 3 }; };
struct ComputationDevice { enum { kReplicaDeviceIds = 1 }; };
// clang-format on

}  // namespace anygpu::hlo
