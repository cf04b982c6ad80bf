"""The settings that need no comparison in any architecture. Each entry is a regular expression."""

from ggufscope.architectures.conversion import Unused


def unused(names: str) -> Unused:
    """Pass over the settings that match one of these patterns, which spaces separate."""
    return Unused("|".join(names.split()))


DESCRIPTIVE = unused(r"""
    _.* architectures model_type auto_map custom_pipelines .*_version .*name_or_path model_name
    (torch_)?dtype is_llama_config unsloth_.* transformers.js_config tokenizer_class
    processor_class finetuning_task task_specific_params problem_type id2label label2id num_labels
    sentence_transformers sbert_ce_default_activation_function quantization(_config)?
    compression_config base_model_[tpe]p_plan keys_to_ignore_at_inference license author
""")
"""Names, versions and the form in which the weights are stored."""

TRAINING = unused(r"""
    .*dropout.* .*_pdrop layerdrop drop_path_rate initializer_.* init_(std|device|config|method)
    .*_init_scale .*_xavier_init rescale_prenorm_residual
    time_step_(min|max|floor|scale|init_scheme)
    mamba_dt_(min|max|init_floor) .*(aux|z)_loss.* .*_loss_(weight|coef|coefficient|factor) seq_aux
    load_balance_coeff .*jitter_(noise|eps) gradient_checkpointing neftune_noise_alpha
    pretraining_tp tf_legacy_loss loss_type freeze_.* tune_.* pad_vocab_size_multiple
    tokenizer_(padding_side|model_max_length) padding_side
""")
"""Initialization, dropout and losses."""

EXECUTION = unused(r"""
    use_cache output_(attentions|hidden_states|(router_)?logits|scores|past)
    return_dict.* torchscript use_bfloat16 bf16 fp16 fp32
    attn_implementation attn_impl use_flash_att(ention|n).* flash_attn deterministic_flash_attn
    reference_compile use_(mamba_kernels|mambapy|falcon_mambapy|associative_scan|grouped_mm)
    (mamba_)?chunk_size chunk_size_feed_forward num_logits_to_keep residual_in_fp32
    .*softmax_in_fp32 reorder_and_upcast_attn slow_but_exact mamba_ssm(_cache)?_dtype ep_size
    moe_shared_expert_overlap tie_encoder_decoder is_encoder_decoder tie_weights_
""")
"""What a call returns, and which kernel computes it."""

DECODING = unused(r"""
    .*_token_(ids?|index) do_sample temperature top_[kph] min_p typical_p (epsilon|eta)_cutoff
    (begin_)?suppress_tokens prompt_lookup_num_tokens
    .*_penalty penalty_.* m(ax|in)_length m(ax|in)_new_tokens max_time stop_strings early_stopping
    num_(beams|beam_groups|return_sequences) .*no_repeat_ngram_size (bad|force)_words_ids prefix
    renormalize_logits remove_invalid_values sequence_bias token_healing guidance_scale
    watermarking_config cache_(implementation|config) max_cache_len low_memory dola_layers
    constraints .*assistant.* max_matching_ngram_size target_lookbehind speculation_type use_mtp
    compile_config disable_compile continuous_batching_config prefill_chunk_size chat_format
    max_window_size sequence xtc_.* mirostat.*
""")
"""How tokens are chosen from the logits. Token ids and sampling go with the tokenizer."""

OTHER_PARTS = unused(r"""
    (vision|visual|image|video|audio|speech|mm|multimodal|projector|perceiver|vq|talker)_.*
    (token|code)2wav_config enable_(audio_output|talker) scale_factor pixel_shuffle_factor
    spatial_merge_size use_resampler downsample_(ratio|factor) dynamic_image_size force_image_size
    m(ax|in)_(dynamic_patch|tiles|image_tokens) ps_version select_layer use_thumbnail
    use_(backbone|llm)_lora template vocabulary_map ignore_index
    num_nextn_predict_layers num_mtp_(layers|modules) mtp_.*
""")
"""The settings of towers, projectors and blocks for multi-token prediction."""

SHAPES = unused(r"""
    (padded_)?vocab_size.* .*intermediate_size.* (n|num|moe_num)_shared_experts
    (attention|attention_out|mlp|qkv|lm_head|norm|conv|mamba_conv|mamba_proj)_bias
    use_(qkv_|conv_|expert_)?bias
    use_qk_norm qk_layernorm qk_layer_norms tie_word_embeddings
    mamba_d_head mamba_expand expand first_k_dense_replace
    mlp_layer_types mlp_only_layers decoder_sparse_step moe_layer_freq
""")
"""These only decide which tensors there are, and their shapes. The tensors are compared."""

ANY_FILE = (DESCRIPTIVE, TRAINING, EXECUTION, DECODING)
