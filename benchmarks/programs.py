"""The rows of compare_programs.py: programs as users write them, with seeded weights.

Each function makes its model on the host. `size` picks a real size or a small one. Every call ends
by reading a value, and its inputs depend only on its number.
"""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import anygpu
import torch
from torch.nn import functional

Size = Callable[[int, int], int]
Call = Callable[[int], Any]
HALF_TOLERANCE = 2e-2


@dataclass(frozen=True)
class Program:
    move_to: Callable[[str], Call]
    timed_calls: int
    tolerance: float = 1e-3
    # If sizes change from call to call: a call's length, and how many calls are not timed.
    length_of: Callable[[int], int] | None = None
    first_calls: int = 3


def _integers(number: int, limit: int, *shape: int) -> Any:
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(number))


def _once_on_each(*tensors: Any) -> Callable[[str], list[Any]]:
    return cache(lambda device: [x.to(device) for x in tensors])


def _training(model: Any, loss_of: Callable[[int, str], Any]) -> Callable[[str], Call]:
    def move_to(device: str) -> Call:
        optimizer = torch.optim.AdamW(model.to(device).train().parameters(), 1e-5)

        def call(number: int) -> Any:
            optimizer.zero_grad()
            loss = loss_of(number, device)
            loss.backward()
            optimizer.step()
            return loss.item()

        return call

    return move_to


def _inference(model: Any, infer: Callable[..., Any], *inputs: Any) -> Callable[[str], Call]:
    def move_to(device: str) -> Call:
        model.to(device).eval().requires_grad_(False)
        moved = [x.to(device) for x in inputs]
        return lambda _: infer(*moved).float().cpu()

    return move_to


def _exactly(tokens: int) -> dict[str, Any]:
    """Options of generate()."""
    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    return lengths | {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}


def _bert_ragged(size: Size) -> Program:
    """Fine-tuning, with each batch padded to its own longest text."""
    from transformers import BertConfig, BertForSequenceClassification

    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    widths = {"hidden_size": size(768, 48), "intermediate_size": size(3072, 64)}
    config = BertConfig(num_hidden_layers=size(12, 1), **widths, **no_dropout)
    model, batch = BertForSequenceClassification(config), size(16, 2)

    def length_of(number: int) -> int:
        return 30 + int(_integers(number, size(98, 6), 1))

    def loss_of(number: int, device: str) -> Any:
        longest = length_of(number)
        tokens = _integers(number, config.vocab_size, batch, longest)
        mask = torch.arange(longest) < longest - _integers(number, 20, batch, 1)
        labels = _integers(number, 2, batch)
        return model(tokens.to(device), mask.to(device), labels=labels.to(device)).loss

    move_to = _training(model, loss_of)
    return Program(move_to, size(72, 6), length_of=length_of, first_calls=size(12, 3))


def _moe(size: Size) -> Program:
    """Training a mixture of experts, whose shares of the tokens depend on the data."""
    from transformers import MixtralConfig, MixtralForCausalLM

    widths = {"hidden_size": size(512, 32), "intermediate_size": size(1024, 32)}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    config = MixtralConfig(vocab_size=2000, num_hidden_layers=size(4, 1), **widths, **heads)
    model = MixtralForCausalLM(config)

    def loss_of(number: int, device: str) -> Any:
        tokens = _integers(number, config.vocab_size, 4, size(256, 8)).to(device)
        return model(tokens, labels=tokens).loss

    return Program(_training(model, loss_of), size(20, 2))


def _classifier(size: Size, name: str, side: int, autocast: Any = None) -> Program:
    import timm

    model, batch = timm.create_model(name), size(32, 2)
    data = _once_on_each(torch.randn(batch, 3, side, side), _integers(0, 1000, batch))

    def loss_of(_number: int, device: str) -> Any:
        images, labels = data(device)
        with torch.autocast(device, autocast, enabled=autocast is not None):
            return functional.cross_entropy(model(images), labels)

    return Program(_training(model, loss_of), size(15, 2), HALF_TOLERANCE if autocast else 1e-3)


def _graph_net(size: Size) -> Program:
    from torch_geometric.nn import GAT

    model, nodes = GAT(128, 256, size(3, 1), 10, heads=4), size(50000, 50)
    data = _once_on_each(
        torch.randn(nodes, 128), _integers(0, nodes, 2, 10 * nodes), _integers(1, 10, nodes)
    )

    def loss_of(_number: int, device: str) -> Any:
        features, edges, labels = data(device)
        return functional.cross_entropy(model(features, edges), labels)

    return Program(_training(model, loss_of), size(15, 2))


def _speech(size: Size) -> Program:
    """A spectrogram, recurrent layers and CTC."""
    layers, head = torch.nn.LSTM(201, 256, size(3, 1), bidirectional=True), torch.nn.Linear(512, 30)
    batch, letters = size(16, 2), size(40, 3)
    sounds = torch.randn(batch, size(40000, 2000))
    data = _once_on_each(sounds, 1 + _integers(0, 29, batch, letters), torch.hann_window(400))

    def loss_of(_number: int, device: str) -> Any:
        audio, text, window = data(device)
        features = torch.stft(audio, 400, 160, window=window, return_complex=True).abs().log1p()
        logs = head(layers(features.permute(2, 0, 1))[0]).log_softmax(-1)
        return functional.ctc_loss(logs, text, [len(logs)] * batch, [letters] * batch)

    return Program(_training(torch.nn.ModuleList([layers, head]), loss_of), size(10, 2))


def _op(function: Callable[..., Any], *shapes: list[int]) -> Callable[[Size], Program]:
    def program(size: Size) -> Program:
        data = _once_on_each(
            *(torch.randn([size(n, min(n, 64)) for n in shape]) for shape in shapes)
        )

        def call(device: str, _number: int) -> Any:
            result = function(*data(device))  # While it lives, all of it must be computed.
            return result.flatten()[:1000].cpu()

        return Program(lambda device: partial(call, device), size(20, 2))

    return program


def _shifted(x: Any) -> Any:
    return x + 99 * torch.eye(len(x), device=x.device)


def _mask_rcnn(size: Size) -> Program:
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    counts = {"rpn_post_nms_top_n_test": size(1000, 20), "box_detections_per_img": size(100, 4)}
    model = maskrcnn_resnet50_fpn(
        weights_backbone=None, box_score_thresh=0.0, min_size=size(800, 64), **counts
    )
    image = torch.rand(3, size(480, 48), size(640, 64))
    return Program(_inference(model, lambda x: model([x])[0]["scores"], image), size(10, 2))


def _yolo(size: Size) -> Program:
    from ultralytics.nn.tasks import DetectionModel

    model, side = DetectionModel("yolo11n.yaml", verbose=False), size(640, 64)
    # With the initial statistics the signal dies away, and any kernels would give the same result.
    torch.optim.swa_utils.update_bn([torch.rand(2, 3, 256, 256)], model)
    image = torch.rand(1, 3, side, side)
    return Program(_inference(model, lambda x: model(x)[0], image), size(50, 2))


def _unet(size: Size) -> Program:
    """One step of Stable Diffusion 1.5, with and without the prompt."""
    from diffusers import UNet2DConditionModel

    widths, side = [size(width, 32) for width in (320, 640, 1280, 1280)], size(64, 8)
    model = UNet2DConditionModel(
        cross_attention_dim=768, block_out_channels=widths, layers_per_block=size(2, 1)
    ).half()
    inputs = torch.randn(2, 4, side, side).half(), torch.randn(2, 77, 768).half()
    move_to = _inference(model, lambda latent, text: model(latent, 500, text).sample, *inputs)
    return Program(move_to, size(20, 2), HALF_TOLERANCE)


def _vae(size: Size) -> Program:
    from diffusers import AutoencoderKL

    model = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[size(width, 32) for width in (128, 256, 512, 512)],
        layers_per_block=size(2, 1),
    )
    latent = torch.randn(1, 4, size(64, 4), size(64, 4))
    return Program(_inference(model, lambda x: model.decode(x).sample, latent), size(10, 2))


def _llama_1b(size: Size, layers: int) -> Any:
    """With 16 layers, it has the sizes of Llama 3.2 1B."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=size(128256, 512),
        hidden_size=size(2048, 64),
        intermediate_size=size(8192, 128),
        num_hidden_layers=size(layers, 1),
        num_attention_heads=size(32, 4),
        num_key_value_heads=size(8, 2),
        tie_word_embeddings=True,
    )
    return LlamaForCausalLM(config)


def _lora(size: Size) -> Program:
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=8, target_modules=["q_proj", "v_proj"])
    model = get_peft_model(_llama_1b(size, 8).bfloat16(), config)
    data = _once_on_each(_integers(0, 500, size(4, 1), size(512, 16)))

    def loss_of(_number: int, device: str) -> Any:
        (tokens,) = data(device)
        return model(tokens, labels=tokens).loss

    return Program(_training(model, loss_of), size(15, 2), HALF_TOLERANCE)


def _llama(size: Size, has_new_lengths: bool = False) -> Program:
    """In float16. The result is the first decoding step's."""
    model, tokens = _llama_1b(size, 16).half().eval(), size(64, 4)

    def length_of(number: int) -> int:
        """Each new prompt is longer than any cache before it."""
        return 40 + number * (tokens + 1) * has_new_lengths

    def call(device: str, number: int) -> Any:
        prompt = (1 + _integers(0, 500, 1, length_of(number))).to(device)
        return model.generate(prompt, pad_token_id=0, **_exactly(tokens)).logits[1].float().cpu()

    def move_to(device: str) -> Call:
        model.to(device)
        return partial(call, device)

    return Program(move_to, size(3, 2), HALF_TOLERANCE, length_of if has_new_lengths else None)


def _whisper(size: Size) -> Program:
    from transformers import GenerationMixin, WhisperConfig, WhisperForConditionalGeneration

    half = {"layers": size(12, 1), "attention_heads": 12, "ffn_dim": size(3072, 64)}
    halves = {f"{part}_{name}": half[name] for part in ("encoder", "decoder") for name in half}
    config = WhisperConfig(d_model=size(768, 48), max_source_positions=size(1500, 50), **halves)
    model = WhisperForConditionalGeneration(config)

    def transcribe(audio: Any) -> Any:
        # Whisper's own generate() needs the tables of a trained checkpoint.
        return GenerationMixin.generate(model, audio, **_exactly(size(32, 3))).logits[1]

    audio = torch.randn(1, 80, 2 * config.max_source_positions)
    return Program(_inference(model, transcribe, audio), size(5, 2))


def _policy_loop(size: Size) -> Program:
    """A small policy swings a pendulum, which is simulated on the host."""
    nn = torch.nn
    policy = nn.Sequential(
        nn.Linear(3, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 3)
    ).requires_grad_(False)

    def episode(device: str, _number: int) -> Any:
        angle, speed, chances = 1.0, 0.0, []
        for _ in range(size(200, 10)):
            seen = torch.tensor([math.cos(angle), math.sin(angle), speed], device=device)
            chance, action = policy(seen).log_softmax(-1).max(-1)
            chances.append(chance)
            speed += 0.05 * (action.item() - 1 - 10 * math.sin(angle))
            angle += 0.05 * speed
        return torch.stack(chances).cpu()

    def move_to(device: str) -> Call:
        policy.to(device)
        return partial(episode, device)

    return Program(move_to, size(10, 2))


class _Decoder(torch.nn.Module):  # type: ignore[misc]
    """A GPT's step: a token and each layer's keys and values give logits and a longer cache."""

    HEADS = 8

    def __init__(self, layers: int, width: int, vocabulary: int) -> None:
        super().__init__()
        nn = torch.nn
        self.words, self.places = nn.Embedding(vocabulary, width), nn.Embedding(1024, width)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))
        self.splits, self.joins, self.feeds = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for _ in range(layers):
            self.splits.append(nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)))
            self.joins.append(nn.Linear(width, width))
            up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            self.feeds.append(nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down))

    def forward(self, token: Any, *cache: Any) -> tuple[Any, ...]:
        past, longer = cache[0].shape[1], []
        x = self.words(token) + self.places.weight[past : past + 1]
        for layer, (split, join) in enumerate(zip(self.splits, self.joins, strict=True)):
            query, key, value = split(x).view(3, self.HEADS, 1, -1).unbind()
            keys = torch.cat([cache[2 * layer], key], 1)
            values = torch.cat([cache[2 * layer + 1], value], 1)
            weights = (query @ keys.transpose(1, 2) / 8).softmax(-1)
            x = x + join((weights @ values).view(1, -1))
            x = x + self.feeds[layer](x)
            longer += [keys, values]
        return self.head(x), *longer


def _onnx_decoder(size: Size) -> Program:
    """A call is 16 tokens. On both sides the cache comes from the host and goes back to it."""
    layers, width, tokens = size(6, 1), size(512, 32), size(16, 3)
    model = _Decoder(layers, width, size(8192, 64)).eval().requires_grad_(False)
    cache = [torch.randn(model.HEADS, 20, width // model.HEADS) for _ in range(2 * layers)]
    names, file = ["token", *(f"past{i}" for i in range(2 * layers))], io.BytesIO()
    axes = {name: {1: "length"} for name in names[1:]}
    example = (torch.tensor([0]), *cache)
    torch.onnx.export(model, example, file, input_names=names, dynamic_axes=axes, dynamo=False)

    def move_to(device: str) -> Call:
        session = anygpu.onnx.InferenceSession(file.getvalue()) if device == "ocl" else None
        model.to("cpu" if session else device)

        def step(*inputs: Any) -> list[Any]:
            if session is None:
                return [y.cpu() for y in model(*(x.to(device) for x in inputs))]
            feed = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
            return [torch.as_tensor(y) for y in session.run(None, feed)]

        def call(number: int) -> Any:
            for token in _integers(number, 64, tokens, 1):
                logits, *cache[:] = step(token, *cache)
            return logits

        return call

    return Program(move_to, size(10, 2), length_of=lambda number: 20 + number * tokens)


PROGRAMS: dict[str, Callable[[Size], Program]] = {
    "bert_ragged": _bert_ragged,
    "moe": _moe,
    "mask_rcnn": _mask_rcnn,
    "llama1b_64_tokens": _llama,
    "llama1b_new_lengths": partial(_llama, has_new_lengths=True),
    "whisper_small_32_tokens": _whisper,
    "yolo_predict": _yolo,
    "efficientnet_b0": lambda size: _classifier(size, "efficientnet_b0", size(224, 64)),
    "vit_b_bf16": lambda size: _classifier(size, "vit_base_patch16_224", 224, torch.bfloat16),
    "lora_bf16": _lora,
    "sd15_unet_f16": _unet,
    "sd_vae_decode": _vae,
    "policy_loop": _policy_loop,
    "onnx_decoder": _onnx_decoder,
    "graph_net": _graph_net,
    "speech_ctc": _speech,
    "sort_4m": _op(lambda x: x.sort().values, [1 << 22]),
    "topk_rows": _op(lambda x: x.topk(50).values, [64, 128256]),
    "cumsum_16m": _op(lambda x: x.cumsum(0), [1 << 24]),
    "fft_2d": _op(lambda x: torch.fft.rfft2(x).abs(), [16, 1024, 1024]),
    "cholesky_2048": _op(lambda x: torch.linalg.cholesky(_shifted(x @ x.T)), [2048, 2048]),
    "solve_2048": _op(lambda a, b: torch.linalg.solve(_shifted(a), b), [2048, 2048], [2048, 8]),
    "svd_512": _op(torch.linalg.svdvals, [512, 512]),
}
