# Fills `settings` with MaxText's arguments, from the variables of benchmarks/engines/maxtext.yaml.

export DECOUPLE_GCLOUD=TRUE # It reports to no service of Google Cloud.
export JAX_PLATFORMS=cpu
[[ $ACCELBENCH_DEVICE_KIND = cpu ]] || JAX_PLATFORMS=tpu,cpu # Or JAX could fall back to the CPU.

settings=(
    run_name=accelbench base_output_directory="$PWD/output" jax_cache_dir=
    enable_checkpointing=false enable_tensorboard=false
    # Each sequence is one document, so nothing is padded and attention skips nothing.
    dataset_type=synthetic packing=false max_target_length="$LLAMA_SEQUENCE_LENGTH"
)
[[ $precision = bfloat16 ]] || settings+=(quantization=fp8_full use_qwix_quantization=true)

if [[ $ACCELBENCH_SCALE = mini ]]; then
    settings+=(
        override_model_config=true attention=dot_product vocab_size="$LLAMA_VOCABULARY"
        base_num_decoder_layers="$LLAMA_LAYERS" base_emb_dim="$LLAMA_WIDTH"
        base_mlp_dim="$LLAMA_FEED_FORWARD_WIDTH" head_dim=$((LLAMA_WIDTH / LLAMA_HEADS))
        base_num_query_heads="$LLAMA_HEADS" base_num_kv_heads="$LLAMA_KEY_VALUE_HEADS"
    )
elif [[ $ACCELBENCH_DEVICE_MODEL = v6e ]]; then
    # The values of Llama3.1-8B-MaxText/v6e-8 in AI-Hypercomputer/tpu-recipes.
    batch=${batch:-3}
    settings+=(
        attention=flash use_iota_embed=true sa_use_fused_bwd_kernel=true
        sa_block_{q,kv,kv_compute,q_dkv,kv_dkv,kv_dkv_compute,q_dq,kv_dq}=2048
        remat_policy=custom {decoder_layer_input,query_proj,key_proj,value_proj,out_proj}=offload
    )
    xla=(
        --xla_tpu_scoped_vmem_limit_kib=98304 --xla_tpu_aggressive_opt_barrier_removal=ENABLED
        --xla_tpu_assign_all_reduce_scatter_layout=true
        --xla_tpu_enable_{data_parallel_all_reduce_opt,async_collective_fusion}=true
        --xla_tpu_enable_sparse_core_collective_offload_{all_gather,reduce_scatter,all_reduce}=true
    )
    export LIBTPU_INIT_ARGS="${xla[*]}"
else
    settings+=(attention=flash use_iota_embed=true)
fi
settings+=(per_device_batch_size="${batch:-1}")
