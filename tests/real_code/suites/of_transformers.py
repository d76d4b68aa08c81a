"""Three model families, used as their own tests use them."""

import pytest
import torch
import transformers

SIZES = {
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 32,
}


@pytest.fixture
def text():
    mask = torch.ones(2, 7, dtype=torch.long)
    mask[1, 5:] = 0
    return {"input_ids": torch.randint(3, 40, (2, 7)), "attention_mask": mask}


def test_bert(text):
    model = transformers.BertModel(transformers.BertConfig(**SIZES)).eval()
    with torch.no_grad():
        output = model(**text, token_type_ids=torch.randint(2, (2, 7)))
    assert output.pooler_output.shape == (2, 16)


def test_bert_masked_words(text):
    model = transformers.BertForMaskedLM(transformers.BertConfig(**SIZES))
    labels = text["input_ids"].masked_fill(torch.rand(2, 7) < 0.5, -100)
    model(**text, labels=labels).loss.backward()
    assert model.cls.predictions.bias.grad.any()


def test_bert_classifies(text):
    config = transformers.BertConfig(**SIZES, num_labels=3)
    model = transformers.BertForSequenceClassification(config)
    assert model(**text, labels=torch.tensor([0, 2])).logits.shape == (2, 3)


def test_llama_learns(text):
    config = transformers.LlamaConfig(**SIZES, num_key_value_heads=1)
    model = transformers.LlamaForCausalLM(config)
    model(**text, labels=text["input_ids"]).loss.backward()
    assert model.lm_head.weight.grad.any()


def test_llama_generates(text):
    config = transformers.LlamaConfig(**SIZES, num_key_value_heads=1)
    model = transformers.LlamaForCausalLM(config).eval()
    words = model.generate(text["input_ids"], min_new_tokens=2, max_new_tokens=2, pad_token_id=0)
    assert words.shape == (2, 9)


def test_t5(text):
    config = transformers.T5Config(
        vocab_size=40,
        d_model=16,
        d_kv=8,
        d_ff=24,
        num_layers=1,
        num_heads=2,
        feed_forward_proj="gated-gelu",
        decoder_start_token_id=0,
    )
    model = transformers.T5ForConditionalGeneration(config)
    output = model(**text, labels=torch.randint(3, 40, (2, 4)))
    output.loss.backward()
    assert output.logits.shape == (2, 4, 40)
