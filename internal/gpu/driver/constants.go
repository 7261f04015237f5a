package driver

// Every constant here ends with its name in NVIDIA's headers, against which a test checks it.

// Results of libcuda that callers tell apart.
const (
	OutOfMemory         Result = 2   // CUDA_ERROR_OUT_OF_MEMORY
	noDevice            Result = 100 // CUDA_ERROR_NO_DEVICE
	eccUncorrectable    Result = 214 // CUDA_ERROR_ECC_UNCORRECTABLE
	illegalAddress      Result = 700 // CUDA_ERROR_ILLEGAL_ADDRESS
	launchTimeout       Result = 702 // CUDA_ERROR_LAUNCH_TIMEOUT
	deviceAssert        Result = 710 // CUDA_ERROR_ASSERT
	hardwareStackError  Result = 714 // CUDA_ERROR_HARDWARE_STACK_ERROR
	illegalInstruction  Result = 715 // CUDA_ERROR_ILLEGAL_INSTRUCTION
	misalignedAddress   Result = 716 // CUDA_ERROR_MISALIGNED_ADDRESS
	invalidAddressSpace Result = 717 // CUDA_ERROR_INVALID_ADDRESS_SPACE
	invalidPC           Result = 718 // CUDA_ERROR_INVALID_PC
	launchFailed        Result = 719 // CUDA_ERROR_LAUNCH_FAILED
)

// Attributes of a device.
const (
	attrMultiprocessors = 16 // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
	attrL2Bytes         = 38 // CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
	attrMajor           = 75 // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
	attrMinor           = 76 // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
	attrSharedBytes     = 97 // CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
)

// Flags of libcuda.
const (
	streamNonBlocking  = 1  // CU_STREAM_NON_BLOCKING
	captureRelaxed     = 2  // CU_STREAM_CAPTURE_MODE_RELAXED
	eventDisableTiming = 2  // CU_EVENT_DISABLE_TIMING
	hostAllocDeviceMap = 2  // CU_MEMHOSTALLOC_DEVICEMAP
	funcMaxThreads     = 0  // CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
	funcStaticShared   = 1  // CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
	funcDynamicShared  = 8  // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
	funcSharedPercent  = 9  // CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
	funcLargeClusters  = 14 // CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
	launchCluster      = 4  // CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
	launchOverlapped   = 6  // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
	nodeKernel         = 0  // CU_GRAPH_NODE_TYPE_KERNEL
)

// Choices for a tensor map.
const (
	tensorMapUint16         = 1 // CU_TENSOR_MAP_DATA_TYPE_UINT16
	tensorMapNotInterleaved = 0 // CU_TENSOR_MAP_INTERLEAVE_NONE
	tensorMapSwizzle128     = 3 // CU_TENSOR_MAP_SWIZZLE_128B
	tensorMapSwizzle64      = 2 // CU_TENSOR_MAP_SWIZZLE_64B
	tensorMapFetch128       = 2 // CU_TENSOR_MAP_L2_PROMOTION_L2_128B
	tensorMapFillZeros      = 0 // CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
)

// The element types of cuBLASLt.
const (
	Float32  DataType = 0  // CUDA_R_32F
	Float64  DataType = 1  // CUDA_R_64F
	Float16  DataType = 2  // CUDA_R_16F
	Int8     DataType = 3  // CUDA_R_8I
	Int32    DataType = 10 // CUDA_R_32I
	BFloat16 DataType = 14 // CUDA_R_16BF
)

// The precisions in which cuBLASLt multiplies and sums.
const (
	ComputeFloat32 ComputeType = 68 // CUBLAS_COMPUTE_32F
	ComputeFloat64 ComputeType = 70 // CUBLAS_COMPUTE_64F
	ComputeInt32   ComputeType = 72 // CUBLAS_COMPUTE_32I
	ComputeTF32    ComputeType = 77 // CUBLAS_COMPUTE_32F_FAST_TF32
)

// The epilogues of cuBLASLt. EpilogueBias combines with those of the forward pass.
const (
	EpilogueNone     Epilogue = 1   // CUBLASLT_EPILOGUE_DEFAULT
	EpilogueReLU     Epilogue = 2   // CUBLASLT_EPILOGUE_RELU
	EpilogueBias     Epilogue = 4   // CUBLASLT_EPILOGUE_BIAS
	EpilogueReLUGrad Epilogue = 136 // CUBLASLT_EPILOGUE_DRELU
	EpilogueGELUSave Epilogue = 160 // CUBLASLT_EPILOGUE_GELU_AUX
	EpilogueSumA     Epilogue = 256 // CUBLASLT_EPILOGUE_BGRADA
	EpilogueSumB     Epilogue = 512 // CUBLASLT_EPILOGUE_BGRADB
)

// Attributes and flags of cuBLASLt.
const (
	opTranspose = 1 // CUBLAS_OP_T

	layoutBatchCount  = 5 // CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
	layoutBatchStride = 6 // CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET

	descTransA     = 3  // CUBLASLT_MATMUL_DESC_TRANSA
	descTransB     = 4  // CUBLASLT_MATMUL_DESC_TRANSB
	descEpilogue   = 7  // CUBLASLT_MATMUL_DESC_EPILOGUE
	descBias       = 8  // CUBLASLT_MATMUL_DESC_BIAS_POINTER
	descAux        = 11 // CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER
	descAuxLeading = 12 // CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD

	prefWorkspace  = 1 // CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
	prefReductions = 3 // CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
	prefAlignA     = 5 // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES
	prefAlignB     = 6 // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES
	prefAlignC     = 7 // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES
	prefAlignD     = 8 // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES

	reduceInComputeType = 2 // CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
)
