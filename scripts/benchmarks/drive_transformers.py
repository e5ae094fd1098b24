"""A plain `transformers` training loop as a worker of `interleaving`.

It takes fairseq-train's arguments, and trains M2M100 with the same sizes. It reads length-sorted
batches from our loader, and uses SDPA attention, autocast and fused AdamW.
"""

import itertools

import torch
from fairseq import options, tasks, utils
from torch.nn import functional
from transformers import M2M100Config, M2M100ForConditionalGeneration

from benchmarks.interleaving import RoundTimer


def build_model(args, vocabulary_size: int) -> torch.nn.Module:
    config = M2M100Config(
        vocab_size=vocabulary_size,
        d_model=args.encoder_embed_dim,
        encoder_layers=args.encoder_layers,
        decoder_layers=args.decoder_layers,
        encoder_ffn_dim=args.encoder_ffn_embed_dim,
        decoder_ffn_dim=args.decoder_ffn_embed_dim,
        encoder_attention_heads=args.encoder_attention_heads,
        decoder_attention_heads=args.decoder_attention_heads,
        dropout=args.dropout,
        attention_dropout=args.attention_dropout,
        encoder_layerdrop=0.0,
        decoder_layerdrop=0.0,
        use_cache=False,
    )
    return M2M100ForConditionalGeneration(config)


def generate_batches(task, args):
    task.load_dataset("train", combine=True)
    for epoch in itertools.count(1):
        yield from task.get_batch_iterator(
            task.dataset("train"),
            max_tokens=args.max_tokens,
            max_positions=utils.resolve_max_positions(task.max_positions(), args.max_tokens),
            ignore_invalid_inputs=True,
            required_batch_size_multiple=args.required_batch_size_multiple,
            num_workers=args.num_workers,
            epoch=epoch,
        ).next_epoch_itr()


def main() -> None:
    timer = RoundTimer()
    args = options.parse_args_and_arch(options.get_training_parser())
    task = tasks.setup_task(args)
    pad_index = task.target_dictionary.pad()
    device = "cpu" if args.cpu else "cuda"
    dtype = torch.float16 if args.fp16 else torch.bfloat16
    model = build_model(args, len(task.target_dictionary)).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr[0], weight_decay=0, fused=True)
    scaler = torch.amp.GradScaler(device, init_scale=args.fp16_init_scale, enabled=args.fp16)
    for batch in generate_batches(task, args):
        batch = batch if args.cpu else utils.move_to_cuda(batch)
        source = batch["net_input"]["src_tokens"]
        with torch.autocast(device, dtype, enabled=args.fp16 or args.bf16):
            logits = model(
                input_ids=source,
                attention_mask=source != pad_index,
                decoder_input_ids=batch["net_input"]["prev_output_tokens"],
            ).logits
            loss = functional.cross_entropy(
                logits.flatten(0, 1),
                batch["target"].flatten(),
                ignore_index=pad_index,
                label_smoothing=args.label_smoothing,
            )
        scaler.scale(loss).backward()
        del logits, loss
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), args.clip_norm)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        timer.record_update(batch["ntokens"])


if __name__ == "__main__":
    main()
