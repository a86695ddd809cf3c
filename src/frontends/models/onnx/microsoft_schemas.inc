// The ops of ONNX Runtime's own domain that we have.
{"com.microsoft.DynamicQuantizeMatMul", 1, "1 Q 1 Q? 1?", "1", "Q=2-3", ""},
{"com.microsoft.GatherBlockQuantized", 1, "Q 6-7 T Q?", "T", "Q=2,17-23 T=1,10,16", "bits=int? block_size=int? gather_axis=int? quantize_axis=int?"},
{"com.microsoft.MatMulIntegerToFloat", 1, "A B T T A? B? T?", "T", "A=2-3 B=2-3 T=1,10", ""},
{"com.microsoft.MatMulNBits", 1, "T 2 T 1-2,10,16? 6? T?", "T", "T=1,10,16", "K=int N=int accuracy_level=int? bits=int? block_size=int weight_prepacked=int?"},
