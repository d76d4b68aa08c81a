"""Three more families, which were first tried after the rules against false failures were made."""

import torch
import transformers

SMALL = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}


def test_gpt2():
    config = transformers.GPT2Config(vocab_size=20, n_positions=16, n_embd=8, n_layer=1, n_head=2)
    ids = torch.randint(20, (2, 5))
    transformers.GPT2LMHeadModel(config)(ids, labels=ids, use_cache=False).loss.backward()


def test_vit():
    config = transformers.ViTConfig(image_size=8, patch_size=4, **SMALL)
    model = transformers.ViTForImageClassification(config)
    model(torch.randn(2, 3, 8, 8), labels=torch.tensor([0, 1])).loss.backward()


def test_convnext():
    config = transformers.ConvNextConfig(
        patch_size=2, num_stages=2, hidden_sizes=[4, 8], depths=[1, 1]
    )
    transformers.ConvNextModel(config)(torch.randn(2, 3, 8, 8)).pooler_output.sum().backward()
