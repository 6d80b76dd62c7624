"""The names of XLA's passes, so that one that is missing here is told from a misspelling."""

XLA_ONLY = """
    AssumeGatherIndicesInBoundRewriteToCopy ReduceWindowToReduceAndBroadcast add-original-value
    algsimp all-gather-bcast-reorder all-gather-combiner all-gather-cse
    all-gather-dynamic-slice-simplifier all-gather-optimizer all-reduce-combiner
    all-reduce-contiguous all-reduce-folder all-reduce-reassociate all-reduce-simplifier
    all-reduce-splitter all_to_all_decomposer ar-crs-combiner async-collective-creator
    batch-dot-simplification batched_gather_scatter_normalizer batchnorm_expander
    bf16-mixed-precision-removal bfloat16-fold bfloat16-propagation bitcast_dtypes_expander
    broadcast_canonicalizer call-inliner call-parameter-cleanup change-op-data-type
    cholesky_expander collective-permute-decomposer collective-quantizer
    collective-transformation-reorderer collectives-schedule-linearizer comparison-expander
    computation-deduplicator conditional-canonicalizer conditional-code-motion
    conditional-to-select constant_folding control-dep-remover convert-async-collectives-to-sync
    convert-memory-placement-to-internal-annotations convert-mover convert_operand_folding
    convolution-canonicalization convolution-group-converter convolution-pred-expander
    convolution_4d_expander copy-insertion cpu-parallel-task-assigner cse cse_barrier_expander
    cublas-gemm-broadcast-folding-rewriter cudnn-custom-call-converter dce defuser despecializer
    domain_remover dot-algorithm-rewriter dot-merger dot_decomposer dot_dimension_merger
    dot_dimension_sorter dot_normalizer dynamic-dimension-simplifier dynamic-index-splitter
    dynamic_padder eigh_expander element_type_converter flatten-call-graph
    float-normalization-bf16 fusion fusion_constant_sinking gather_expander gather_simplifier
    gemv-rewriter gpu_scatter_expander hlo-constant-splitter hlo-descheduler
    hlo-memory-scheduler hlo-module-dce hlo-trivial-scheduler hlo-verifier
    host-memory-transfer-asyncifier host-offload-legalize host-offloader
    host-offloading-prepare-elide-move-to-host infeed-token-propagation instruction-hoister
    latency-hiding-scheduler layout-assignment layout_normalization literal-canonicalizer
    logistic-expander map-inline memory-space-propagation multi_output_fusion operand_converter
    operand_upcaster optimize_input_output_buffer_alias priority-fusion qr_expander
    recognize-reduce-window reduce-decomposer reduce-scatter-combiner reduce-scatter-creator
    reduce-scatter-reassociate reduce-window-rewriter reduction-degenerate-dim-remover
    reduction-dimension-grouper reduction-layout-normalizer rematerialization
    reorder-convert-reduce-add reorder-reduce-transpose reshape-decomposer reshape-mover
    result_caster rng-bit-generator-expander rng-expander root-instruction-sinker
    sanitize-constant-names scatter-slice-simplifier scatter_determinism_expander
    scatter_expander scatter_simplifier schedule-aware-collective-cse
    select_and_scatter_expander sharding-format-picker sharding-propagation sharding-remover
    shardy-xla simplify-conditional simplify-fp-conversions simplify-sorts simplify-while-loops
    slice-sinker spmd-partitioning stable-sort-expander stochastic_convert_decomposer
    sub-byte-size-setter test-only-algebraic-simplifier-with-onednn-enabled test-only-bar2hello
    test-only-foo2bar test-only-xla-builder topk-decomposer topk-specializer topk-splitter
    transpose-folding tree_reduction_rewriter triangular_solve_expander triton-gemm-rewriter
    tuple-simplifier while-loop-all-reduce-code-motion while-loop-constant-sinking
    while-loop-invariant-code-motion while-loop-trip-count-annotator while_loop_unroller
    windowed-einsum-handler zero_sized_hlo_elimination
""".split()
