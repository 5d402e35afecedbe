# Written by scripts/python_messages.py.
# mypy: ignore-errors
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DTYPE_UNSPECIFIED: _ClassVar[DType]
    DTYPE_BOOL: _ClassVar[DType]
    DTYPE_UINT8: _ClassVar[DType]
    DTYPE_UINT16: _ClassVar[DType]
    DTYPE_UINT32: _ClassVar[DType]
    DTYPE_UINT64: _ClassVar[DType]
    DTYPE_INT8: _ClassVar[DType]
    DTYPE_INT16: _ClassVar[DType]
    DTYPE_INT32: _ClassVar[DType]
    DTYPE_INT64: _ClassVar[DType]
    DTYPE_FLOAT16: _ClassVar[DType]
    DTYPE_BFLOAT16: _ClassVar[DType]
    DTYPE_FLOAT32: _ClassVar[DType]
    DTYPE_FLOAT64: _ClassVar[DType]
    DTYPE_COMPLEX32: _ClassVar[DType]
    DTYPE_COMPLEX64: _ClassVar[DType]
    DTYPE_COMPLEX128: _ClassVar[DType]
    DTYPE_FLOAT8_E4M3FN: _ClassVar[DType]
    DTYPE_FLOAT8_E4M3FNUZ: _ClassVar[DType]
    DTYPE_FLOAT8_E5M2: _ClassVar[DType]
    DTYPE_FLOAT8_E5M2FNUZ: _ClassVar[DType]
    DTYPE_FLOAT8_E8M0FNU: _ClassVar[DType]

class Precision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRECISION_UNSPECIFIED: _ClassVar[Precision]
    PRECISION_DEFAULT: _ClassVar[Precision]
    PRECISION_EXACT: _ClassVar[Precision]
    PRECISION_TF32: _ClassVar[Precision]
    PRECISION_FP16: _ClassVar[Precision]
    PRECISION_BF16: _ClassVar[Precision]

class Quantize(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    QUANTIZE_UNSPECIFIED: _ClassVar[Quantize]
    QUANTIZE_NONE: _ClassVar[Quantize]
    QUANTIZE_INT8: _ClassVar[Quantize]
    QUANTIZE_INT4: _ClassVar[Quantize]
    QUANTIZE_FP8: _ClassVar[Quantize]

class Priority(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRIORITY_UNSPECIFIED: _ClassVar[Priority]
    PRIORITY_LOW: _ClassVar[Priority]
    PRIORITY_NORMAL: _ClassVar[Priority]
    PRIORITY_HIGH: _ClassVar[Priority]

class Cache(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CACHE_UNSPECIFIED: _ClassVar[Cache]
    CACHE_MISS: _ClassVar[Cache]
    CACHE_DISK: _ClassVar[Cache]
    CACHE_MEMORY: _ClassVar[Cache]

class FinishReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FINISH_REASON_UNSPECIFIED: _ClassVar[FinishReason]
    FINISH_REASON_STOP: _ClassVar[FinishReason]
    FINISH_REASON_LENGTH: _ClassVar[FinishReason]
    FINISH_REASON_CAPACITY: _ClassVar[FinishReason]

class JobState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JOB_STATE_UNSPECIFIED: _ClassVar[JobState]
    JOB_STATE_QUEUED: _ClassVar[JobState]
    JOB_STATE_RUNNING: _ClassVar[JobState]
    JOB_STATE_SUCCEEDED: _ClassVar[JobState]
    JOB_STATE_FAILED: _ClassVar[JobState]
    JOB_STATE_CANCELLED: _ClassVar[JobState]

class Problem(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PROBLEM_UNSPECIFIED: _ClassVar[Problem]
    PROBLEM_NAN: _ClassVar[Problem]
    PROBLEM_OVERFLOW: _ClassVar[Problem]
    PROBLEM_INFINITY: _ClassVar[Problem]
DTYPE_UNSPECIFIED: DType
DTYPE_BOOL: DType
DTYPE_UINT8: DType
DTYPE_UINT16: DType
DTYPE_UINT32: DType
DTYPE_UINT64: DType
DTYPE_INT8: DType
DTYPE_INT16: DType
DTYPE_INT32: DType
DTYPE_INT64: DType
DTYPE_FLOAT16: DType
DTYPE_BFLOAT16: DType
DTYPE_FLOAT32: DType
DTYPE_FLOAT64: DType
DTYPE_COMPLEX32: DType
DTYPE_COMPLEX64: DType
DTYPE_COMPLEX128: DType
DTYPE_FLOAT8_E4M3FN: DType
DTYPE_FLOAT8_E4M3FNUZ: DType
DTYPE_FLOAT8_E5M2: DType
DTYPE_FLOAT8_E5M2FNUZ: DType
DTYPE_FLOAT8_E8M0FNU: DType
PRECISION_UNSPECIFIED: Precision
PRECISION_DEFAULT: Precision
PRECISION_EXACT: Precision
PRECISION_TF32: Precision
PRECISION_FP16: Precision
PRECISION_BF16: Precision
QUANTIZE_UNSPECIFIED: Quantize
QUANTIZE_NONE: Quantize
QUANTIZE_INT8: Quantize
QUANTIZE_INT4: Quantize
QUANTIZE_FP8: Quantize
PRIORITY_UNSPECIFIED: Priority
PRIORITY_LOW: Priority
PRIORITY_NORMAL: Priority
PRIORITY_HIGH: Priority
CACHE_UNSPECIFIED: Cache
CACHE_MISS: Cache
CACHE_DISK: Cache
CACHE_MEMORY: Cache
FINISH_REASON_UNSPECIFIED: FinishReason
FINISH_REASON_STOP: FinishReason
FINISH_REASON_LENGTH: FinishReason
FINISH_REASON_CAPACITY: FinishReason
JOB_STATE_UNSPECIFIED: JobState
JOB_STATE_QUEUED: JobState
JOB_STATE_RUNNING: JobState
JOB_STATE_SUCCEEDED: JobState
JOB_STATE_FAILED: JobState
JOB_STATE_CANCELLED: JobState
PROBLEM_UNSPECIFIED: Problem
PROBLEM_NAN: Problem
PROBLEM_OVERFLOW: Problem
PROBLEM_INFINITY: Problem

class Tensor(_message.Message):
    __slots__ = ("name", "dtype", "shape", "raw", "chunked", "bool_values", "int_values", "uint_values", "float_values", "double_values", "handle")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    CHUNKED_FIELD_NUMBER: _ClassVar[int]
    BOOL_VALUES_FIELD_NUMBER: _ClassVar[int]
    INT_VALUES_FIELD_NUMBER: _ClassVar[int]
    UINT_VALUES_FIELD_NUMBER: _ClassVar[int]
    FLOAT_VALUES_FIELD_NUMBER: _ClassVar[int]
    DOUBLE_VALUES_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: DType
    shape: _containers.RepeatedScalarFieldContainer[int]
    raw: bytes
    chunked: bool
    bool_values: _containers.RepeatedScalarFieldContainer[bool]
    int_values: _containers.RepeatedScalarFieldContainer[int]
    uint_values: _containers.RepeatedScalarFieldContainer[int]
    float_values: _containers.RepeatedScalarFieldContainer[float]
    double_values: _containers.RepeatedScalarFieldContainer[float]
    handle: str
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[DType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., raw: _Optional[bytes] = ..., chunked: _Optional[bool] = ..., bool_values: _Optional[_Iterable[bool]] = ..., int_values: _Optional[_Iterable[int]] = ..., uint_values: _Optional[_Iterable[int]] = ..., float_values: _Optional[_Iterable[float]] = ..., double_values: _Optional[_Iterable[float]] = ..., handle: _Optional[str] = ...) -> None: ...

class Graph(_message.Message):
    __slots__ = ("inputs", "constants", "nodes", "outputs", "example_sizes")
    class Input(_message.Message):
        __slots__ = ("name", "dtype", "shape")
        NAME_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        name: str
        dtype: DType
        shape: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[DType, str]] = ..., shape: _Optional[_Iterable[str]] = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ("op", "args", "outputs")
        OP_FIELD_NUMBER: _ClassVar[int]
        ARGS_FIELD_NUMBER: _ClassVar[int]
        OUTPUTS_FIELD_NUMBER: _ClassVar[int]
        op: str
        args: _containers.RepeatedScalarFieldContainer[str]
        outputs: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, op: _Optional[str] = ..., args: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[str]] = ...) -> None: ...
    class ExampleSizesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    EXAMPLE_SIZES_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[Graph.Input]
    constants: _containers.RepeatedCompositeFieldContainer[Tensor]
    nodes: _containers.RepeatedCompositeFieldContainer[Graph.Node]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    example_sizes: _containers.ScalarMap[str, int]
    def __init__(self, inputs: _Optional[_Iterable[_Union[Graph.Input, _Mapping]]] = ..., constants: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Graph.Node, _Mapping]]] = ..., outputs: _Optional[_Iterable[str]] = ..., example_sizes: _Optional[_Mapping[str, int]] = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("name", "digest", "size_bytes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    digest: str
    size_bytes: int
    def __init__(self, name: _Optional[str] = ..., digest: _Optional[str] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class Manifest(_message.Message):
    __slots__ = ("parts",)
    PARTS_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedCompositeFieldContainer[Part]
    def __init__(self, parts: _Optional[_Iterable[_Union[Part, _Mapping]]] = ...) -> None: ...

class Axis(_message.Message):
    __slots__ = ("size", "expression", "min", "max")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    EXPRESSION_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    size: int
    expression: str
    min: int
    max: int
    def __init__(self, size: _Optional[int] = ..., expression: _Optional[str] = ..., min: _Optional[int] = ..., max: _Optional[int] = ...) -> None: ...

class TensorSpec(_message.Message):
    __slots__ = ("name", "dtype", "axes", "is_number")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    IS_NUMBER_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: DType
    axes: _containers.RepeatedCompositeFieldContainer[Axis]
    is_number: bool
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[DType, str]] = ..., axes: _Optional[_Iterable[_Union[Axis, _Mapping]]] = ..., is_number: _Optional[bool] = ...) -> None: ...

class OperatorUse(_message.Message):
    __slots__ = ("name", "count")
    NAME_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    name: str
    count: int
    def __init__(self, name: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class GraphInfo(_message.Message):
    __slots__ = ("digest", "format", "producer", "inputs", "outputs", "input_structure", "output_structure", "weight_count", "weight_bytes", "operators", "notices")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    PRODUCER_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    INPUT_STRUCTURE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_STRUCTURE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_COUNT_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_BYTES_FIELD_NUMBER: _ClassVar[int]
    OPERATORS_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    digest: str
    format: str
    producer: str
    inputs: _containers.RepeatedCompositeFieldContainer[TensorSpec]
    outputs: _containers.RepeatedCompositeFieldContainer[TensorSpec]
    input_structure: str
    output_structure: str
    weight_count: int
    weight_bytes: int
    operators: _containers.RepeatedCompositeFieldContainer[OperatorUse]
    notices: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, digest: _Optional[str] = ..., format: _Optional[str] = ..., producer: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[TensorSpec, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[TensorSpec, _Mapping]]] = ..., input_structure: _Optional[str] = ..., output_structure: _Optional[str] = ..., weight_count: _Optional[int] = ..., weight_bytes: _Optional[int] = ..., operators: _Optional[_Iterable[_Union[OperatorUse, _Mapping]]] = ..., notices: _Optional[_Iterable[str]] = ...) -> None: ...

class Options(_message.Message):
    __slots__ = ("precision", "deterministic", "skipped_rungs", "seed", "quantize")
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_RUNGS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_FIELD_NUMBER: _ClassVar[int]
    precision: Precision
    deterministic: bool
    skipped_rungs: _containers.RepeatedScalarFieldContainer[str]
    seed: int
    quantize: Quantize
    def __init__(self, precision: _Optional[_Union[Precision, str]] = ..., deterministic: _Optional[bool] = ..., skipped_rungs: _Optional[_Iterable[str]] = ..., seed: _Optional[int] = ..., quantize: _Optional[_Union[Quantize, str]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class Timings(_message.Message):
    __slots__ = ("total_us", "load_us", "input_us", "compile_us", "run_us", "execute_us", "queue_us", "batch_size")
    TOTAL_US_FIELD_NUMBER: _ClassVar[int]
    LOAD_US_FIELD_NUMBER: _ClassVar[int]
    INPUT_US_FIELD_NUMBER: _ClassVar[int]
    COMPILE_US_FIELD_NUMBER: _ClassVar[int]
    RUN_US_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_US_FIELD_NUMBER: _ClassVar[int]
    QUEUE_US_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    total_us: float
    load_us: float
    input_us: float
    compile_us: float
    run_us: float
    execute_us: float
    queue_us: float
    batch_size: int
    def __init__(self, total_us: _Optional[float] = ..., load_us: _Optional[float] = ..., input_us: _Optional[float] = ..., compile_us: _Optional[float] = ..., run_us: _Optional[float] = ..., execute_us: _Optional[float] = ..., queue_us: _Optional[float] = ..., batch_size: _Optional[int] = ...) -> None: ...

class UploadGraphRequest(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class UploadGraphResponse(_message.Message):
    __slots__ = ("graph", "timings")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    graph: GraphInfo
    timings: Timings
    def __init__(self, graph: _Optional[_Union[GraphInfo, _Mapping]] = ..., timings: _Optional[_Union[Timings, _Mapping]] = ...) -> None: ...

class CreateGraphRequest(_message.Message):
    __slots__ = ("manifest",)
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    manifest: Manifest
    def __init__(self, manifest: _Optional[_Union[Manifest, _Mapping]] = ...) -> None: ...

class CreateGraphResponse(_message.Message):
    __slots__ = ("graph", "missing_blobs", "timings")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    MISSING_BLOBS_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    graph: GraphInfo
    missing_blobs: _containers.RepeatedScalarFieldContainer[str]
    timings: Timings
    def __init__(self, graph: _Optional[_Union[GraphInfo, _Mapping]] = ..., missing_blobs: _Optional[_Iterable[str]] = ..., timings: _Optional[_Union[Timings, _Mapping]] = ...) -> None: ...

class UploadBlobsRequest(_message.Message):
    __slots__ = ("digest", "data")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    digest: str
    data: bytes
    def __init__(self, digest: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class UploadBlobsResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeGraphRequest(_message.Message):
    __slots__ = ("graph",)
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    graph: str
    def __init__(self, graph: _Optional[str] = ...) -> None: ...

class Batching(_message.Message):
    __slots__ = ("batches", "reason", "axes")
    class Axis(_message.Message):
        __slots__ = ("input", "axis", "symbol", "shares_plans", "reason")
        INPUT_FIELD_NUMBER: _ClassVar[int]
        AXIS_FIELD_NUMBER: _ClassVar[int]
        SYMBOL_FIELD_NUMBER: _ClassVar[int]
        SHARES_PLANS_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        input: str
        axis: int
        symbol: str
        shares_plans: bool
        reason: str
        def __init__(self, input: _Optional[str] = ..., axis: _Optional[int] = ..., symbol: _Optional[str] = ..., shares_plans: _Optional[bool] = ..., reason: _Optional[str] = ...) -> None: ...
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    batches: bool
    reason: str
    axes: _containers.RepeatedCompositeFieldContainer[Batching.Axis]
    def __init__(self, batches: _Optional[bool] = ..., reason: _Optional[str] = ..., axes: _Optional[_Iterable[_Union[Batching.Axis, _Mapping]]] = ...) -> None: ...

class DescribeGraphResponse(_message.Message):
    __slots__ = ("graph", "batching")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    BATCHING_FIELD_NUMBER: _ClassVar[int]
    graph: GraphInfo
    batching: Batching
    def __init__(self, graph: _Optional[_Union[GraphInfo, _Mapping]] = ..., batching: _Optional[_Union[Batching, _Mapping]] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("graph", "inputs", "options", "chunk", "tune", "typed_outputs", "max_reply_bytes", "priority", "request_id", "keep_outputs", "release", "inline_graph", "session", "step")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    TUNE_FIELD_NUMBER: _ClassVar[int]
    TYPED_OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    KEEP_OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    INLINE_GRAPH_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    graph: str
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    options: Options
    chunk: bytes
    tune: bool
    typed_outputs: bool
    max_reply_bytes: int
    priority: Priority
    request_id: str
    keep_outputs: bool
    release: _containers.RepeatedScalarFieldContainer[str]
    inline_graph: Graph
    session: str
    step: int
    def __init__(self, graph: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., options: _Optional[_Union[Options, _Mapping]] = ..., chunk: _Optional[bytes] = ..., tune: _Optional[bool] = ..., typed_outputs: _Optional[bool] = ..., max_reply_bytes: _Optional[int] = ..., priority: _Optional[_Union[Priority, str]] = ..., request_id: _Optional[str] = ..., keep_outputs: _Optional[bool] = ..., release: _Optional[_Iterable[str]] = ..., inline_graph: _Optional[_Union[Graph, _Mapping]] = ..., session: _Optional[str] = ..., step: _Optional[int] = ...) -> None: ...

class RunResponse(_message.Message):
    __slots__ = ("outputs", "device", "cache", "chunk", "timings", "tuned", "request_id", "error", "transfer", "digest", "version")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    CACHE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    TUNED_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    TRANSFER_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    device: str
    cache: Cache
    chunk: bytes
    timings: Timings
    tuned: bool
    request_id: str
    error: Error
    transfer: str
    digest: str
    version: int
    def __init__(self, outputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., device: _Optional[str] = ..., cache: _Optional[_Union[Cache, str]] = ..., chunk: _Optional[bytes] = ..., timings: _Optional[_Union[Timings, _Mapping]] = ..., tuned: _Optional[bool] = ..., request_id: _Optional[str] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., transfer: _Optional[str] = ..., digest: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class KeepTensorsRequest(_message.Message):
    __slots__ = ("inputs", "chunk", "release")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    chunk: bytes
    release: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., chunk: _Optional[bytes] = ..., release: _Optional[_Iterable[str]] = ...) -> None: ...

class KeepTensorsResponse(_message.Message):
    __slots__ = ("tensors",)
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[Tensor]
    def __init__(self, tensors: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ...) -> None: ...

class FetchTensorsRequest(_message.Message):
    __slots__ = ("handles",)
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, handles: _Optional[_Iterable[str]] = ...) -> None: ...

class ReleaseTensorsRequest(_message.Message):
    __slots__ = ("handles",)
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, handles: _Optional[_Iterable[str]] = ...) -> None: ...

class ReleaseTensorsResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Feed(_message.Message):
    __slots__ = ("output", "input")
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    output: str
    input: str
    def __init__(self, output: _Optional[str] = ..., input: _Optional[str] = ...) -> None: ...

class OpenSessionRequest(_message.Message):
    __slots__ = ("graph", "feeds", "options")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    FEEDS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    graph: str
    feeds: _containers.RepeatedCompositeFieldContainer[Feed]
    options: Options
    def __init__(self, graph: _Optional[str] = ..., feeds: _Optional[_Iterable[_Union[Feed, _Mapping]]] = ..., options: _Optional[_Union[Options, _Mapping]] = ...) -> None: ...

class Session(_message.Message):
    __slots__ = ("id", "graph", "steps", "fed_inputs", "tokens")
    ID_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    FED_INPUTS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    id: str
    graph: str
    steps: int
    fed_inputs: _containers.RepeatedScalarFieldContainer[str]
    tokens: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, id: _Optional[str] = ..., graph: _Optional[str] = ..., steps: _Optional[int] = ..., fed_inputs: _Optional[_Iterable[str]] = ..., tokens: _Optional[_Iterable[int]] = ...) -> None: ...

class DescribeSessionRequest(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: str
    def __init__(self, session: _Optional[str] = ...) -> None: ...

class CloseSessionRequest(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: str
    def __init__(self, session: _Optional[str] = ...) -> None: ...

class CloseSessionResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Decoding(_message.Message):
    __slots__ = ("tokens", "positions", "mask", "logits", "feeds", "max_length")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    LOGITS_FIELD_NUMBER: _ClassVar[int]
    FEEDS_FIELD_NUMBER: _ClassVar[int]
    MAX_LENGTH_FIELD_NUMBER: _ClassVar[int]
    tokens: str
    positions: _containers.RepeatedScalarFieldContainer[str]
    mask: str
    logits: str
    feeds: _containers.RepeatedCompositeFieldContainer[Feed]
    max_length: int
    def __init__(self, tokens: _Optional[str] = ..., positions: _Optional[_Iterable[str]] = ..., mask: _Optional[str] = ..., logits: _Optional[str] = ..., feeds: _Optional[_Iterable[_Union[Feed, _Mapping]]] = ..., max_length: _Optional[int] = ...) -> None: ...

class GenerateRequest(_message.Message):
    __slots__ = ("graph", "inputs", "options", "tokens", "max_new_tokens", "temperature", "top_k", "priority", "request_id", "top_p", "stop", "decoding", "session", "step")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    MAX_NEW_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    TOP_P_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    DECODING_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    graph: str
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    options: Options
    tokens: _containers.RepeatedScalarFieldContainer[int]
    max_new_tokens: int
    temperature: float
    top_k: int
    priority: Priority
    request_id: str
    top_p: float
    stop: _containers.RepeatedScalarFieldContainer[int]
    decoding: Decoding
    session: str
    step: int
    def __init__(self, graph: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., options: _Optional[_Union[Options, _Mapping]] = ..., tokens: _Optional[_Iterable[int]] = ..., max_new_tokens: _Optional[int] = ..., temperature: _Optional[float] = ..., top_k: _Optional[int] = ..., priority: _Optional[_Union[Priority, str]] = ..., request_id: _Optional[str] = ..., top_p: _Optional[float] = ..., stop: _Optional[_Iterable[int]] = ..., decoding: _Optional[_Union[Decoding, _Mapping]] = ..., session: _Optional[str] = ..., step: _Optional[int] = ...) -> None: ...

class GenerateResponse(_message.Message):
    __slots__ = ("tokens", "finish_reason", "device", "timings", "request_id")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    FINISH_REASON_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedScalarFieldContainer[int]
    finish_reason: FinishReason
    device: str
    timings: Timings
    request_id: str
    def __init__(self, tokens: _Optional[_Iterable[int]] = ..., finish_reason: _Optional[_Union[FinishReason, str]] = ..., device: _Optional[str] = ..., timings: _Optional[_Union[Timings, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "state", "error", "expires_unix_s")
    ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_UNIX_S_FIELD_NUMBER: _ClassVar[int]
    id: str
    state: JobState
    error: Error
    expires_unix_s: int
    def __init__(self, id: _Optional[str] = ..., state: _Optional[_Union[JobState, str]] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., expires_unix_s: _Optional[int] = ...) -> None: ...

class WaitJobRequest(_message.Message):
    __slots__ = ("job", "timeout_s")
    JOB_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_S_FIELD_NUMBER: _ClassVar[int]
    job: str
    timeout_s: float
    def __init__(self, job: _Optional[str] = ..., timeout_s: _Optional[float] = ...) -> None: ...

class FetchJobRequest(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: str
    def __init__(self, job: _Optional[str] = ...) -> None: ...

class CancelJobRequest(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: str
    def __init__(self, job: _Optional[str] = ...) -> None: ...

class CompileRequest(_message.Message):
    __slots__ = ("graph", "inputs", "options", "chunk", "tune")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    TUNE_FIELD_NUMBER: _ClassVar[int]
    graph: str
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    options: Options
    chunk: bytes
    tune: bool
    def __init__(self, graph: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., options: _Optional[_Union[Options, _Mapping]] = ..., chunk: _Optional[bytes] = ..., tune: _Optional[bool] = ...) -> None: ...

class CompileResponse(_message.Message):
    __slots__ = ("digest", "device", "cache", "timings", "tuned")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    CACHE_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    TUNED_FIELD_NUMBER: _ClassVar[int]
    digest: str
    device: str
    cache: Cache
    timings: Timings
    tuned: bool
    def __init__(self, digest: _Optional[str] = ..., device: _Optional[str] = ..., cache: _Optional[_Union[Cache, str]] = ..., timings: _Optional[_Union[Timings, _Mapping]] = ..., tuned: _Optional[bool] = ...) -> None: ...

class ExplainRequest(_message.Message):
    __slots__ = ("graph", "inputs", "options", "chunk", "tune", "target", "source", "profile")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    TUNE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    graph: str
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    options: Options
    chunk: bytes
    tune: bool
    target: str
    source: bool
    profile: bool
    def __init__(self, graph: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., options: _Optional[_Union[Options, _Mapping]] = ..., chunk: _Optional[bytes] = ..., tune: _Optional[bool] = ..., target: _Optional[str] = ..., source: _Optional[bool] = ..., profile: _Optional[bool] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("kind", "summary", "stage", "modules", "rung", "passed_over", "bytes", "flops", "time_us", "source", "floor_us")
    KIND_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    MODULES_FIELD_NUMBER: _ClassVar[int]
    RUNG_FIELD_NUMBER: _ClassVar[int]
    PASSED_OVER_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    FLOPS_FIELD_NUMBER: _ClassVar[int]
    TIME_US_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    FLOOR_US_FIELD_NUMBER: _ClassVar[int]
    kind: str
    summary: str
    stage: int
    modules: _containers.RepeatedScalarFieldContainer[str]
    rung: str
    passed_over: _containers.RepeatedScalarFieldContainer[str]
    bytes: int
    flops: int
    time_us: float
    source: str
    floor_us: float
    def __init__(self, kind: _Optional[str] = ..., summary: _Optional[str] = ..., stage: _Optional[int] = ..., modules: _Optional[_Iterable[str]] = ..., rung: _Optional[str] = ..., passed_over: _Optional[_Iterable[str]] = ..., bytes: _Optional[int] = ..., flops: _Optional[int] = ..., time_us: _Optional[float] = ..., source: _Optional[str] = ..., floor_us: _Optional[float] = ...) -> None: ...

class ExplainResponse(_message.Message):
    __slots__ = ("device", "steps", "host_syncs", "arena_bytes", "weight_bytes")
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    HOST_SYNCS_FIELD_NUMBER: _ClassVar[int]
    ARENA_BYTES_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_BYTES_FIELD_NUMBER: _ClassVar[int]
    device: str
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    host_syncs: int
    arena_bytes: int
    weight_bytes: int
    def __init__(self, device: _Optional[str] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., host_syncs: _Optional[int] = ..., arena_bytes: _Optional[int] = ..., weight_bytes: _Optional[int] = ...) -> None: ...

class BenchRequest(_message.Message):
    __slots__ = ("graph", "inputs", "options", "chunk", "runs")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    graph: str
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    options: Options
    chunk: bytes
    runs: int
    def __init__(self, graph: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., options: _Optional[_Union[Options, _Mapping]] = ..., chunk: _Optional[bytes] = ..., runs: _Optional[int] = ...) -> None: ...

class BenchResponse(_message.Message):
    __slots__ = ("device", "cache", "timings", "tune_us", "runs", "execute_us", "execute_min_us", "execute_p99_us")
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    CACHE_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    TUNE_US_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_US_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_MIN_US_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_P99_US_FIELD_NUMBER: _ClassVar[int]
    device: str
    cache: Cache
    timings: Timings
    tune_us: float
    runs: int
    execute_us: float
    execute_min_us: float
    execute_p99_us: float
    def __init__(self, device: _Optional[str] = ..., cache: _Optional[_Union[Cache, str]] = ..., timings: _Optional[_Union[Timings, _Mapping]] = ..., tune_us: _Optional[float] = ..., runs: _Optional[int] = ..., execute_us: _Optional[float] = ..., execute_min_us: _Optional[float] = ..., execute_p99_us: _Optional[float] = ...) -> None: ...

class DebugRequest(_message.Message):
    __slots__ = ("graph", "inputs", "options", "chunk", "tune", "save")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    TUNE_FIELD_NUMBER: _ClassVar[int]
    SAVE_FIELD_NUMBER: _ClassVar[int]
    graph: str
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    options: Options
    chunk: bytes
    tune: bool
    save: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, graph: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., options: _Optional[_Union[Options, _Mapping]] = ..., chunk: _Optional[bytes] = ..., tune: _Optional[bool] = ..., save: _Optional[_Iterable[str]] = ...) -> None: ...

class SourceLocation(_message.Message):
    __slots__ = ("op", "module", "line")
    OP_FIELD_NUMBER: _ClassVar[int]
    MODULE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    op: str
    module: str
    line: str
    def __init__(self, op: _Optional[str] = ..., module: _Optional[str] = ..., line: _Optional[str] = ...) -> None: ...

class TracedValue(_message.Message):
    __slots__ = ("source", "type", "min", "max", "mean", "nans", "infinities")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    NANS_FIELD_NUMBER: _ClassVar[int]
    INFINITIES_FIELD_NUMBER: _ClassVar[int]
    source: SourceLocation
    type: str
    min: float
    max: float
    mean: float
    nans: int
    infinities: int
    def __init__(self, source: _Optional[_Union[SourceLocation, _Mapping]] = ..., type: _Optional[str] = ..., min: _Optional[float] = ..., max: _Optional[float] = ..., mean: _Optional[float] = ..., nans: _Optional[int] = ..., infinities: _Optional[int] = ...) -> None: ...

class Finding(_message.Message):
    __slots__ = ("problem", "value", "cause")
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    problem: Problem
    value: int
    cause: str
    def __init__(self, problem: _Optional[_Union[Problem, str]] = ..., value: _Optional[int] = ..., cause: _Optional[str] = ...) -> None: ...

class Comparison(_message.Message):
    __slots__ = ("output_error", "tolerance", "first_divergence", "divergence_error")
    OUTPUT_ERROR_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    FIRST_DIVERGENCE_FIELD_NUMBER: _ClassVar[int]
    DIVERGENCE_ERROR_FIELD_NUMBER: _ClassVar[int]
    output_error: float
    tolerance: float
    first_divergence: SourceLocation
    divergence_error: float
    def __init__(self, output_error: _Optional[float] = ..., tolerance: _Optional[float] = ..., first_divergence: _Optional[_Union[SourceLocation, _Mapping]] = ..., divergence_error: _Optional[float] = ...) -> None: ...

class DebugResponse(_message.Message):
    __slots__ = ("values", "findings", "saved", "error", "device", "comparison")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    COMPARISON_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedCompositeFieldContainer[TracedValue]
    findings: _containers.RepeatedCompositeFieldContainer[Finding]
    saved: _containers.RepeatedCompositeFieldContainer[Tensor]
    error: str
    device: str
    comparison: Comparison
    def __init__(self, values: _Optional[_Iterable[_Union[TracedValue, _Mapping]]] = ..., findings: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ..., saved: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., error: _Optional[str] = ..., device: _Optional[str] = ..., comparison: _Optional[_Union[Comparison, _Mapping]] = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetStatusResponse(_message.Message):
    __slots__ = ("version", "device", "device_description", "uptime_s", "memory_used_bytes", "memory_limit_bytes", "graphs_in_memory", "plans_in_memory", "plans_compiled", "plans_tuned", "plans_read_from_disk", "plans_in_progress", "kernels_compiled", "restarts", "tenant", "quarantined", "handles", "handle_bytes", "sessions", "session_bytes", "graphs")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    UPTIME_S_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    GRAPHS_IN_MEMORY_FIELD_NUMBER: _ClassVar[int]
    PLANS_IN_MEMORY_FIELD_NUMBER: _ClassVar[int]
    PLANS_COMPILED_FIELD_NUMBER: _ClassVar[int]
    PLANS_TUNED_FIELD_NUMBER: _ClassVar[int]
    PLANS_READ_FROM_DISK_FIELD_NUMBER: _ClassVar[int]
    PLANS_IN_PROGRESS_FIELD_NUMBER: _ClassVar[int]
    KERNELS_COMPILED_FIELD_NUMBER: _ClassVar[int]
    RESTARTS_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    QUARANTINED_FIELD_NUMBER: _ClassVar[int]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    HANDLE_BYTES_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    SESSION_BYTES_FIELD_NUMBER: _ClassVar[int]
    GRAPHS_FIELD_NUMBER: _ClassVar[int]
    version: str
    device: str
    device_description: str
    uptime_s: float
    memory_used_bytes: int
    memory_limit_bytes: int
    graphs_in_memory: int
    plans_in_memory: int
    plans_compiled: int
    plans_tuned: int
    plans_read_from_disk: int
    plans_in_progress: int
    kernels_compiled: int
    restarts: int
    tenant: str
    quarantined: _containers.RepeatedCompositeFieldContainer[QuarantinedGraph]
    handles: int
    handle_bytes: int
    sessions: int
    session_bytes: int
    graphs: _containers.RepeatedCompositeFieldContainer[GraphMemory]
    def __init__(self, version: _Optional[str] = ..., device: _Optional[str] = ..., device_description: _Optional[str] = ..., uptime_s: _Optional[float] = ..., memory_used_bytes: _Optional[int] = ..., memory_limit_bytes: _Optional[int] = ..., graphs_in_memory: _Optional[int] = ..., plans_in_memory: _Optional[int] = ..., plans_compiled: _Optional[int] = ..., plans_tuned: _Optional[int] = ..., plans_read_from_disk: _Optional[int] = ..., plans_in_progress: _Optional[int] = ..., kernels_compiled: _Optional[int] = ..., restarts: _Optional[int] = ..., tenant: _Optional[str] = ..., quarantined: _Optional[_Iterable[_Union[QuarantinedGraph, _Mapping]]] = ..., handles: _Optional[int] = ..., handle_bytes: _Optional[int] = ..., sessions: _Optional[int] = ..., session_bytes: _Optional[int] = ..., graphs: _Optional[_Iterable[_Union[GraphMemory, _Mapping]]] = ...) -> None: ...

class GraphMemory(_message.Message):
    __slots__ = ("digest", "names", "plans", "weight_bytes", "working_bytes")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PLANS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_BYTES_FIELD_NUMBER: _ClassVar[int]
    WORKING_BYTES_FIELD_NUMBER: _ClassVar[int]
    digest: str
    names: _containers.RepeatedScalarFieldContainer[str]
    plans: int
    weight_bytes: int
    working_bytes: int
    def __init__(self, digest: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ..., plans: _Optional[int] = ..., weight_bytes: _Optional[int] = ..., working_bytes: _Optional[int] = ...) -> None: ...

class QuarantinedGraph(_message.Message):
    __slots__ = ("digest", "reason")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    digest: str
    reason: str
    def __init__(self, digest: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class LiftQuarantineRequest(_message.Message):
    __slots__ = ("digest",)
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    digest: str
    def __init__(self, digest: _Optional[str] = ...) -> None: ...

class LiftQuarantineResponse(_message.Message):
    __slots__ = ("lifted",)
    LIFTED_FIELD_NUMBER: _ClassVar[int]
    lifted: bool
    def __init__(self, lifted: _Optional[bool] = ...) -> None: ...

class WarmUp(_message.Message):
    __slots__ = ("inputs",)
    class Input(_message.Message):
        __slots__ = ("name", "shape")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        name: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[WarmUp.Input]
    def __init__(self, inputs: _Optional[_Iterable[_Union[WarmUp.Input, _Mapping]]] = ...) -> None: ...

class NamedGraph(_message.Message):
    __slots__ = ("name", "digest", "precision", "quantize", "input_names", "output_names", "warm_ups", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_FIELD_NUMBER: _ClassVar[int]
    INPUT_NAMES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_NAMES_FIELD_NUMBER: _ClassVar[int]
    WARM_UPS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    digest: str
    precision: Precision
    quantize: Quantize
    input_names: _containers.RepeatedScalarFieldContainer[str]
    output_names: _containers.RepeatedScalarFieldContainer[str]
    warm_ups: _containers.RepeatedCompositeFieldContainer[WarmUp]
    version: int
    def __init__(self, name: _Optional[str] = ..., digest: _Optional[str] = ..., precision: _Optional[_Union[Precision, str]] = ..., quantize: _Optional[_Union[Quantize, str]] = ..., input_names: _Optional[_Iterable[str]] = ..., output_names: _Optional[_Iterable[str]] = ..., warm_ups: _Optional[_Iterable[_Union[WarmUp, _Mapping]]] = ..., version: _Optional[int] = ...) -> None: ...

class SetNameRequest(_message.Message):
    __slots__ = ("graph",)
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    graph: NamedGraph
    def __init__(self, graph: _Optional[_Union[NamedGraph, _Mapping]] = ...) -> None: ...

class SetNameResponse(_message.Message):
    __slots__ = ("graph", "notices")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    graph: NamedGraph
    notices: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, graph: _Optional[_Union[NamedGraph, _Mapping]] = ..., notices: _Optional[_Iterable[str]] = ...) -> None: ...

class NameVersion(_message.Message):
    __slots__ = ("graph", "created_unix_s", "evicted")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    CREATED_UNIX_S_FIELD_NUMBER: _ClassVar[int]
    EVICTED_FIELD_NUMBER: _ClassVar[int]
    graph: NamedGraph
    created_unix_s: int
    evicted: bool
    def __init__(self, graph: _Optional[_Union[NamedGraph, _Mapping]] = ..., created_unix_s: _Optional[int] = ..., evicted: _Optional[bool] = ...) -> None: ...

class GetHistoryRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class NameHistory(_message.Message):
    __slots__ = ("versions",)
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    versions: _containers.RepeatedCompositeFieldContainer[NameVersion]
    def __init__(self, versions: _Optional[_Iterable[_Union[NameVersion, _Mapping]]] = ...) -> None: ...

class RollBackRequest(_message.Message):
    __slots__ = ("name", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class ListNamesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListNamesResponse(_message.Message):
    __slots__ = ("graphs",)
    GRAPHS_FIELD_NUMBER: _ClassVar[int]
    graphs: _containers.RepeatedCompositeFieldContainer[NamedGraph]
    def __init__(self, graphs: _Optional[_Iterable[_Union[NamedGraph, _Mapping]]] = ...) -> None: ...

class RemoveNameRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class RemoveNameResponse(_message.Message):
    __slots__ = ("removed",)
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    removed: bool
    def __init__(self, removed: _Optional[bool] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("transfer", "offset", "data")
    TRANSFER_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    transfer: str
    offset: int
    data: bytes
    def __init__(self, transfer: _Optional[str] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class WriteResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("transfer", "offset", "size_bytes")
    TRANSFER_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    transfer: str
    offset: int
    size_bytes: int
    def __init__(self, transfer: _Optional[str] = ..., offset: _Optional[int] = ..., size_bytes: _Optional[int] = ...) -> None: ...
