// The numbers of the protobuf fields that we read, by their message in ONNX's schema.
#pragma once

namespace anygpu::onnx {

// clang-format off
struct ModelProto {
  enum { kProducerName = 2, kDomain = 4, kModelVersion = 5, kDocString = 6, kGraph = 7,
         kOpsetImport = 8, kMetadataProps = 14, kFunctions = 25 };
};
struct OperatorSetIdProto { enum { kDomain = 1, kVersion = 2 }; };
struct GraphProto {
  enum { kNode = 1, kName = 2, kInitializer = 5, kDocString = 10, kInput = 11, kOutput = 12,
         kSparseInitializer = 15 };
};
struct FunctionProto {
  enum { kName = 1, kInput = 4, kOutput = 5, kAttribute = 6, kNode = 7, kOpsetImport = 9,
         kDomain = 10, kAttributeProto = 11, kOverload = 13 };
};
struct NodeProto {
  enum { kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7,
         kOverload = 8 };
};
struct AttributeProto {
  enum { kName = 1, kFloat = 2, kInt = 3, kString = 4, kTensor = 5, kGraph = 6, kFloats = 7,
         kInts = 8, kStrings = 9, kTensors = 10, kGraphs = 11, kTypeProto = 14, kTypeProtos = 15,
         kType = 20, kRefAttrName = 21, kSparseTensor = 22, kSparseTensors = 23 };
};
struct TensorProto {
  enum { kDims = 1, kDataType = 2, kFloatData = 4, kInt32Data = 5, kInt64Data = 7, kName = 8,
         kRawData = 9, kDoubleData = 10, kUint64Data = 11, kExternalData = 13, kDataLocation = 14 };
};
struct SparseTensorProto { enum { kValues = 1 }; };
struct StringEntry { enum { kKey = 1, kValue = 2 }; };
struct ValueInfoProto { enum { kName = 1, kType = 2 }; };
struct TypeProto { enum { kTensorType = 1 }; };
struct TensorTypeProto { enum { kElemType = 1, kShape = 2 }; };
struct TensorShapeProto { enum { kDim = 1 }; };
struct DimensionProto { enum { kDimValue = 1, kDimParam = 2 }; };
// clang-format on

}  // namespace anygpu::onnx
