"""Layers of five libraries, each given only its arguments and inputs."""

import functools

from modtests import Case
from modtests.inputs import ids, mask, uniform

TOKENS, IMAGE = (2, 5, 8), (2, 4, 6, 6)


def transformers():
    from transformers import (
        BertConfig,
        GPT2Config,
        LlamaConfig,
        MambaConfig,
        MambaModel,
        MixtralConfig,
        SwitchTransformersConfig,
        T5Config,
    )
    from transformers.activations import NewGELUActivation
    from transformers.models.bert import modeling_bert as bert
    from transformers.models.convnext import modeling_convnext as convnext
    from transformers.models.gpt2 import modeling_gpt2 as gpt2
    from transformers.models.llama import modeling_llama as llama
    from transformers.models.mixtral import modeling_mixtral as mixtral
    from transformers.models.switch_transformers import modeling_switch_transformers as switch
    from transformers.models.t5 import modeling_t5 as t5

    sizes = {
        "vocab_size": 20,
        "hidden_size": 8,
        "intermediate_size": 16,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "max_position_embeddings": 16,
        "attn_implementation": "eager",
    }
    for_bert = BertConfig(**sizes)
    for_llama = LlamaConfig(**sizes)
    for_mixtral = MixtralConfig(**sizes, num_key_value_heads=2, num_local_experts=3)
    for_gpt2 = GPT2Config(n_embd=8, n_head=2, n_positions=16, attn_implementation="eager")
    for_t5 = T5Config(d_model=8, d_kv=4, d_ff=16, num_heads=2, attn_implementation="eager")
    for_mamba = MambaConfig(vocab_size=20, hidden_size=8, state_size=4, num_hidden_layers=1)
    for_switch = SwitchTransformersConfig(d_model=8, d_ff=8, num_experts=3)
    words = ids((2, 5), 20)

    def experts():
        """The block leaves its weights empty, for the model around it to fill."""
        return mixtral.MixtralModel(for_mixtral).layers[0].mlp

    return [
        Case(bert.BertEmbeddings, (for_bert,), inputs=[words]),
        Case(bert.BertLayer, (for_bert,), inputs=[TOKENS]),
        Case(gpt2.GPT2Block, (for_gpt2, 0), inputs=[TOKENS]),
        Case(llama.LlamaRMSNorm, (8,), inputs=[TOKENS]),
        Case(llama.LlamaMLP, (for_llama,), inputs=[TOKENS]),
        Case(llama.LlamaRotaryEmbedding, (for_llama,), inputs=[TOKENS, ids((2, 5), 16)]),
        Case(llama.LlamaForCausalLM, (for_llama,), inputs=[words], kw_inputs={"labels": words}),
        Case(experts, inputs=[TOKENS], name="MixtralSparseMoeBlock"),
        Case(MambaModel, (for_mamba,), inputs=[words]),
        Case(switch.SwitchTransformersSparseMLP, (for_switch,), inputs=[TOKENS]),
        Case(t5.T5Block, (for_t5, True), inputs=[TOKENS]),
        Case(convnext.ConvNextLayerNorm, (4,), {"data_format": "channels_first"}, inputs=[IMAGE]),
        Case(NewGELUActivation, inputs=[TOKENS]),
    ]


def timm():
    from timm import layers
    from timm.layers import activations, filter_response_norm, grn
    from timm.models import convnext, swin_transformer, vision_transformer

    swin = {"num_heads": 2, "window_size": 2, "shift_size": 1}
    return [
        Case(layers.Mlp, (8, 16), {"drop": 0.1}, inputs=[TOKENS]),
        Case(layers.PatchEmbed, (6, 2, 4, 8), inputs=[IMAGE]),
        Case(layers.DropPath, (0.3,), inputs=[TOKENS]),
        Case(layers.SqueezeExcite, (4,), inputs=[IMAGE]),
        Case(layers.BlurPool2d, (4,), inputs=[IMAGE]),
        Case(grn.GlobalResponseNorm, (6,), inputs=[IMAGE]),
        Case(layers.EvoNorm2dB0, (4,), inputs=[IMAGE]),
        Case(filter_response_norm.FilterResponseNormTlu2d, (4,), inputs=[IMAGE]),
        Case(activations.Mish, inputs=[TOKENS]),
        Case(layers.StdConv2d, (4, 4, 3), inputs=[IMAGE]),
        Case(layers.BatchNormAct2d, (4,), inputs=[IMAGE]),
        Case(layers.AttentionPoolLatent, (8,), {"num_heads": 2}, inputs=[TOKENS]),
        Case(vision_transformer.Block, (8, 2), {"init_values": 0.1}, inputs=[TOKENS]),
        Case(convnext.ConvNeXtBlock, (4,), inputs=[IMAGE]),
        Case(swin_transformer.SwinTransformerBlock, (8, (4, 4)), swin, inputs=[(2, 4, 4, 8)]),
    ]


def kornia():
    from kornia import augmentation, color, enhance, filters, geometry, losses

    photo = uniform((2, 3, 8, 8), 0, 1)
    return [
        Case(filters.GaussianBlur2d, ((3, 3), (1.5, 1.5)), inputs=[photo]),
        Case(filters.Sobel, inputs=[photo]),
        Case(filters.MedianBlur, ((3, 3),), inputs=[photo]),
        Case(color.RgbToHsv, inputs=[photo]),
        Case(color.RgbToLab, inputs=[photo]),
        Case(enhance.Normalize, (0.5, 0.25), inputs=[photo]),
        Case(geometry.Resize, ((5, 5),), inputs=[photo]),
        Case(geometry.SpatialSoftArgmax2d, inputs=[IMAGE]),
        Case(losses.SSIMLoss, (3,), inputs=[photo, photo]),
        Case(losses.FocalLoss, (0.5,), inputs=[IMAGE, ids((2, 6, 6), 4)]),
        Case(augmentation.RandomHorizontalFlip, inputs=[photo], random_in_eval=True),
        Case(augmentation.ColorJiggle, (0.1, 0.1, 0.1, 0.1), inputs=[photo], random_in_eval=True),
    ]


def x_transformers():
    from x_transformers import x_transformers as x

    heads = {"heads": 2, "dim_head": 4}
    return [
        Case(x.RMSNorm, (8,), inputs=[TOKENS]),
        Case(x.ScaleNorm, (8,), inputs=[TOKENS]),
        Case(x.LayerNorm, (8,), inputs=[TOKENS]),
        Case(x.FeedForward, (8,), {"glu": True}, inputs=[TOKENS]),
        Case(x.Attention, (8,), heads, inputs=[TOKENS], kw_inputs={"mask": mask((2, 5))}),
        Case(x.Attention, (8,), heads | {"flash": True}, inputs=[TOKENS], name="Attention, flash"),
        Case(x.ScaledSinusoidalEmbedding, (8,), inputs=[TOKENS]),
        Case(x.AlibiPositionalBias, (2,), inputs=[5, 5]),
        Case(x.DynamicPositionBias, (8,), {"heads": 2, "depth": 2}, inputs=[5, 5]),
        Case(
            x.Decoder, (), {"dim": 8, "depth": 1, "heads": 2, "attn_dim_head": 4}, inputs=[TOKENS]
        ),
    ]


def rotary_embedding_torch():
    from rotary_embedding_torch import RotaryEmbedding

    rotary = functools.partial(Case, RotaryEmbedding, (8,), method="rotate_queries_or_keys")
    return [
        rotary(inputs=[(2, 3, 5, 8)]),
        rotary(inputs=[(2, 1, 1024, 8)], name="RotaryEmbedding at length 1,024"),
        rotary({"learned_freq": True}, inputs=[(2, 3, 5, 8)], name="RotaryEmbedding, learned"),
    ]


LIBRARIES = {
    "transformers": transformers,
    "timm": timm,
    "kornia": kornia,
    "x-transformers": x_transformers,
    "rotary-embedding-torch": rotary_embedding_torch,
}
