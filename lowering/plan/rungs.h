#pragma once

#include <array>

// The ways to run each library primitive, best first. The last of each ladder, loops or chunks of
// queries, accepts everything and cannot be skipped.

namespace kiln::rung {

inline constexpr char kPersistentLoop[] = "persistent_loop";
inline constexpr char kMatrixVector[] = "matrix_vector";
inline constexpr char kCublasEpilogue[] = "cublas_epilogue";
inline constexpr char kCublas[] = "cublas";
inline constexpr char kFusedProduct[] = "fused_product";
inline constexpr char kCublasInt8[] = "cublas_int8";
inline constexpr char kFloat8Product[] = "float8_product";
inline constexpr char kTf32Slices[] = "tf32_slices";

inline constexpr char kConvAsMatMul[] = "conv_as_matmul";
inline constexpr char kCudnnFusedConv[] = "cudnn_fused_conv";
inline constexpr char kCudnnConv[] = "cudnn_conv";
inline constexpr char kDepthwise[] = "depthwise";
inline constexpr char kUnfold[] = "unfold";

inline constexpr char kCudnnAttention[] = "cudnn_attention";
inline constexpr char kFusedAttention[] = "fused_attention";

inline constexpr char kCufft[] = "cufft";

inline constexpr char kChunkedAttention[] = "chunked_attention";
inline constexpr char kLoops[] = "loops";

inline constexpr std::array kSkippable = {
    kMatrixVector, kCublasEpilogue, kCublas,         kConvAsMatMul,  kCudnnFusedConv, kCudnnConv,
    kUnfold,       kCudnnAttention, kFusedAttention, kCufft,         kCublasInt8,     kTf32Slices,
    kFusedProduct, kFloat8Product,  kDepthwise,      kPersistentLoop};

}  // namespace kiln::rung
