"""Each finding of docs/real-code.md, shown with torch and the library alone."""

import pickle

import pytest
import torch
from diffusers.models.attention import FeedForward
from diffusers.models.attention_processor import Attention
from kornia.augmentation import ColorJiggle
from monai import losses
from monai.networks import blocks, layers
from rotary_embedding_torch import RotaryEmbedding
from timm.layers import EvoNorm2dB0, activations, filter_response_norm
from timm.models.swin_transformer import SwinTransformerBlock
from torch import nn
from torch_geometric import nn as gnn
from transformers import (
    BertConfig,
    BertForMaskedLM,
    Conv1D,
    GPT2Config,
    LlamaConfig,
    MambaConfig,
    MambaModel,
    MixtralConfig,
    SwitchTransformersConfig,
    T5Config,
    T5ForConditionalGeneration,
)
from transformers.models.bert.modeling_bert import BertLayer
from transformers.models.gpt2.modeling_gpt2 import GPT2Block
from transformers.models.llama.modeling_llama import LlamaForCausalLM, LlamaMLP
from transformers.models.mixtral.modeling_mixtral import MixtralModel
from transformers.models.switch_transformers import modeling_switch_transformers as switch
from transformers.models.t5.modeling_t5 import T5Block
from x_transformers import x_transformers

SIZES = {
    "vocab_size": 20,
    "hidden_size": 8,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "attn_implementation": "eager",
}


def experts():
    return MixtralModel(MixtralConfig(**SIZES, num_key_value_heads=2)).layers[0].mlp


def rotary_keeps_a_stale_cache():
    x, state = torch.randn(1, 1, 64, 8), RotaryEmbedding(8, theta=100).state_dict()
    used, fresh = RotaryEmbedding(8), RotaryEmbedding(8)
    used.rotate_queries_or_keys(x)
    used.load_state_dict(state)
    fresh.load_state_dict(state)
    assert (used.rotate_queries_or_keys(x) - fresh.rotate_queries_or_keys(x)).abs().max() > 1


def rotary_loses_its_angles_in_bfloat16():
    x = torch.randn(1, 1, 1024, 8)
    narrow = RotaryEmbedding(8).bfloat16().rotate_queries_or_keys(x.bfloat16())
    assert (narrow - RotaryEmbedding(8).rotate_queries_or_keys(x)).abs().max() > 3


def two_norms_give_nan_on_float16_zeros():
    zeros = torch.zeros(1, 8).half()
    assert x_transformers.RMSNorm(8).half()(zeros).isnan().all()
    assert x_transformers.ScaleNorm(8).half()(zeros).isnan().all()
    assert nn.RMSNorm(8).half()(zeros).isfinite().all()


def a_mask_widens_attentions_output():
    attention, x = x_transformers.Attention(8).bfloat16(), torch.randn(2, 5, 8).bfloat16()
    assert attention(x).dtype == torch.bfloat16
    assert attention(x, mask=torch.ones(2, 5, dtype=torch.bool)).dtype == torch.float32


def flash_attention_cannot_be_pickled():
    with pytest.raises(pickle.PicklingError, match="SDPBackend"):
        pickle.dumps(x_transformers.Attention(8, flash=True))


def an_augmentation_cannot_move_to_meta():
    with pytest.raises(RuntimeError, match="meta tensors"):
        ColorJiggle(0.1, 0.1, 0.1, 0.1).to_empty(device="meta")


def a_position_bias_runs_in_float32_alone():
    with pytest.raises(RuntimeError, match="same dtype"):
        x_transformers.DynamicPositionBias(8, heads=2, depth=2).bfloat16()(5, 5)


def alibis_slopes_stay_off_meta():
    with torch.device("meta"):
        assert not x_transformers.AlibiPositionalBias(2).slopes.is_meta


def experts_refuse_a_transposed_input_and_float64():
    with pytest.raises(RuntimeError, match="view size"):
        experts()(torch.randn(5, 2, 8).transpose(0, 1))
    with pytest.raises(RuntimeError, match="got Double"):
        experts().double()(torch.randn(2, 5, 8).double())


def switchs_router_writes_its_input_and_refuses_a_transposed_one():
    layer = switch.SwitchTransformersSparseMLP(SwitchTransformersConfig(d_model=8, d_ff=8))
    layer(x := torch.ones(2, 5, 8))
    assert (x != 1).any()
    with pytest.raises(RuntimeError, match="view size"):
        layer(torch.randn(5, 2, 8).transpose(0, 1))


def switchs_experts_get_the_routers_noise_in_float32_alone():
    config = SwitchTransformersConfig(d_model=8, d_ff=8)
    for dtype in torch.float32, torch.float64:
        layer = switch.SwitchTransformersSparseMLP(config).to(dtype)
        layer.experts.register_forward_pre_hook(lambda m, args: setattr(m, "got", args[0]))
        layer(torch.ones(2, 5, 8, dtype=dtype))
        assert (layer.experts.got != 1).any() == (dtype == torch.float32)


def swin_refuses_a_buffer_that_is_a_slice():
    block = SwinTransformerBlock(8, (4, 4), num_heads=2, window_size=2)
    block.attn.relative_position_index = block.attn.relative_position_index.repeat(1, 2)[:, :4]
    with pytest.raises(RuntimeError, match="view size"):
        block(torch.randn(2, 4, 4, 8))


def mambas_output_is_float32_and_an_empty_batch_raises():
    model = MambaModel(MambaConfig(vocab_size=20, hidden_size=8, num_hidden_layers=1)).bfloat16()
    words = torch.randint(20, (2, 5))
    assert model(words).last_hidden_state.dtype == torch.float32
    with pytest.raises(ValueError, match="non-empty list"):
        model(words[:0])


def llamas_loss_is_always_float32():
    words = torch.randint(20, (2, 5))
    model = LlamaForCausalLM(LlamaConfig(**SIZES)).double()
    assert model(words, labels=words).loss.dtype == torch.float32


def large_inputs_overflow_float16():
    for layer, shape in (
        (BertLayer(BertConfig(**SIZES)).eval(), (64, 5, 8)),
        (LlamaMLP(LlamaConfig(**SIZES)), (64, 5, 8)),
        (x_transformers.FeedForward(8, glu=True), (64, 5, 8)),
        (FeedForward(8), (64, 5, 8)),
        (blocks.SABlock(8, 2), (64, 5, 8)),
        (gnn.GraphNorm(4), (7, 4)),
        (gnn.PairNorm(), (7, 4)),
        (x_transformers.Attention(8, heads=2, dim_head=4), (64, 5, 8)),
        (filter_response_norm.FilterResponseNormTlu2d(4), (2, 4, 6, 6)),
    ):
        x = 512 * (2 * torch.rand(shape) - 1)
        exact, narrow = layer(x), layer.half()(x.half())
        wrong = ~((narrow - exact).abs() < 0.1 * exact.abs().max())
        assert (wrong & (exact.abs() < 60_000)).any(), layer


def some_layers_break_the_graph():
    config = SwitchTransformersConfig(d_model=8, d_ff=8)
    broken = [
        (switch.SwitchTransformersSparseMLP(config), (2, 5, 8)),
        (ColorJiggle(0.1, 0.1, 0.1, 0.1), (2, 3, 8, 8)),
    ]
    if torch.__version__ < "2.14":
        broken.append((x_transformers.Attention(8, flash=True), (2, 5, 8)))
    for layer, shape in broken:
        with pytest.raises(Exception, match=r"data-dependent|returned non-Tensor"):
            torch.compile(layer, backend="aot_eager", fullgraph=True)(torch.rand(shape))


def mish_ignores_inplace():
    x = torch.randn(8)
    assert activations.Mish(inplace=True)(x).data_ptr() != x.data_ptr()


def evonorm_mixes_the_batch_and_is_spoilt_by_an_empty_one():
    norm, x = EvoNorm2dB0(4), torch.randn(2, 4, 6, 6)
    assert not torch.allclose(norm(x)[:1], norm(x[:1]), atol=1e-3)
    norm(x[:0])
    assert norm.running_var.isnan().all()


def an_empty_batch_raises():
    tokens = torch.zeros(0, 5, 8)
    for layer, x, options in (
        (BertLayer(BertConfig(**SIZES)), tokens, {}),
        (GPT2Block(GPT2Config(n_embd=8, n_head=2), 0), tokens, {}),
        (LlamaForCausalLM(LlamaConfig(**SIZES)), tokens[..., 0].long(), {}),
        (experts(), tokens, {}),
        (T5Block(T5Config(d_model=8, d_kv=4, d_ff=16, num_heads=2), True), tokens, {}),
        (SwinTransformerBlock(8, (4, 4), num_heads=2, window_size=2), torch.zeros(0, 4, 4, 8), {}),
        (Attention(8), tokens, {}),
        (layers.MedianFilter(1, spatial_dims=2), torch.zeros(0, 4, 6, 6), {}),
        (x_transformers.Attention(8), tokens, {"mask": tokens[..., 0].bool()}),
    ):
        with pytest.raises(Exception, match=r"of 0 elements|with size 0|b n = 0 5"):
            layer(x, **options)


def two_language_models_refuse_labels_that_are_a_slice():
    words = torch.randint(20, (2, 6))
    config = T5Config(vocab_size=20, d_model=8, d_kv=4, d_ff=8, decoder_start_token_id=0)
    for model in BertForMaskedLM(BertConfig(**SIZES)), T5ForConditionalGeneration(config):
        model(words[:, 1:], labels=words[:, 1:].contiguous())
        with pytest.raises(RuntimeError, match="view size"):
            model(words[:, 1:], labels=words[:, 1:])


def gpt2s_conv1d_refuses_a_transposed_input():
    with pytest.raises(RuntimeError, match="view size"):
        Conv1D(8, 8)(torch.randn(5, 2, 8).transpose(0, 1))


def diffusers_attention_refuses_a_transposed_image():
    attention, image = Attention(4, heads=1, dim_head=4), torch.randn(2, 4, 4, 4)
    attention(image)
    with pytest.raises(RuntimeError, match="view size"):
        attention(image.mT)


def an_affine_transform_raises_in_half_precision():
    image, theta = torch.rand(2, 1, 6, 6), torch.eye(2, 3).repeat(2, 1, 1)
    for dtype in torch.float16, torch.bfloat16:
        with pytest.raises(TypeError, match=r"(?i)unsupported"):
            layers.AffineTransform()(image.to(dtype), theta.to(dtype))


def a_median_filter_cannot_be_built_on_meta():
    with pytest.raises(RuntimeError, match="meta tensors"), torch.device("meta"):
        layers.MedianFilter(1, spatial_dims=2)


def a_transformer_block_has_a_norm_that_never_trains():
    block = blocks.TransformerBlock(8, 16, 2)
    block(torch.randn(2, 5, 8)).sum().backward()
    unused = [name for name, weight in block.named_parameters() if weight.grad is None]
    assert unused == ["norm_cross_attn.weight", "norm_cross_attn.bias"]


def monai_returns_float32_from_other_dtypes():
    logits, labels = torch.randn(2, 3, 6, 6).bfloat16(), torch.randint(3, (2, 1, 6, 6))
    assert losses.DiceLoss(to_onehot_y=True, softmax=True)(logits, labels).dtype == torch.float32
    assert layers.SavitzkyGolayFilter(3, 1)(logits.double()).dtype == torch.float32


def two_graph_layers_keep_a_weight_off_meta():
    with torch.device("meta"):
        assert not gnn.ChebConv(4, 6, K=2).bias.is_meta
        assert not gnn.GatedGraphConv(6, 2).weight.is_meta


def a_relational_convolution_widens_its_output():
    edges, kinds = torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 1])
    output = gnn.RGCNConv(4, 4, 2).bfloat16()(torch.randn(3, 4).bfloat16(), edges, kinds)
    assert output.dtype == torch.float32


def a_variance_cancels_under_an_offset():
    x, index = torch.randn(8, 4) + 32_768, torch.zeros(8, dtype=torch.long)
    assert (gnn.aggr.VarAggregation()(x, index) - x.double().var(0, correction=0)).abs().max() > 10


def grid_sample_rounds_a_position_into_the_next_cell():
    image = torch.tensor([0.0, 0, 0, 0, 1, 0]).view(1, 1, 1, 6)
    for dtype, slope in (torch.float64, 0), (torch.float16, 2.5):
        grid = torch.tensor([[[[0.1998, 0]]]]).half().to(dtype).requires_grad_()
        nn.functional.grid_sample(image.to(dtype), grid, align_corners=True).backward()
        assert grid.grad.flatten()[0] == slope


if __name__ == "__main__":
    for name, function in list(globals().items()):
        if getattr(function, "__module__", "") == __name__ and function is not experts:
            torch.manual_seed(0)
            function()
            print("confirmed:", name.replace("_", " "))
