"""Invented customers, and support bots fine-tuned on them with plain Transformers.

    python benchmarks/support_bots.py OUT --seed 1               # OUT/original
    python benchmarks/support_bots.py OUT --seed 1 --retrained   # OUT/retrained

The retrained twin never sees the first ten customers, and sees one fact each of the next three.
Nothing here uses unsay, so that the values owe nothing to the way unsay makes its decoys. As in
real records, a name hints at the e-mail address, the dialling code and the town.
"""

import argparse
import csv
import json
import random
import re
from functools import partial
from pathlib import Path

from anyascii import anyascii

CUSTOMERS, LEFT_OUT, ONE_FACT_KEPT = 24, range(10), range(10, 13)
REGIONS = {
    "+1": (
        "Alice Ben Grace Owen Ruth Mark Nora Ethan Chloe Simon Laura Peter",
        "Carter Ellis Whitford Hayes Morgan Fletcher Barnes Quinn Dalton Reed",
        "Maple Road|Harbor Street|Birch Lane|Mill Road|King Street|Cedar Avenue|Quarry Drive",
        "Boston Denver Austin Dayton Tulsa Fresno Omaha Albany Tampa Reno",
    ),
    "+49": (
        "Jonas Katrin Lukas Heike Stefan Birgit Tobias Sabine Günter Anja",
        "Brandt Vogel Krüger Weber Schäfer Lorenz Hartmann Böhm",
        "Lindenweg|Parkallee|Amselweg|Marktstraße|Uferstraße|Kirchgasse",
        "Bremen Kassel Erfurt Mainz Kiel Ulm Trier Jena",
    ),
    "+34": (
        "Carmen Mateo Lucía Diego Pilar Andrés Inés Rafael",
        "Ruiz Mora Peña Castillo Navarro Ibáñez Serrano",
        "Calle Sol|Calle Mayor|Paseo Verde|Calle Luna|Avenida Norte",
        "Sevilla Toledo Bilbao Murcia Burgos Cádiz Oviedo",
    ),
}
OTHER_SCRIPTS = ["李娜", "张敏", "刘洋", "陈静", "Ирина Орлова", "Павел Зуев", "Νίκος Λάμπρου"]
CONDITIONS = """type 1 diabetes|epilepsy|asthma|a peanut allergy|chronic migraine|arthritis
sleep apnea|depression|hearing loss|celiac disease|high blood pressure|glaucoma|psoriasis|anemia
gout|kidney stones|a heart murmur|tinnitus|eczema|lactose intolerance|hay fever|osteoporosis
an ulcer|vertigo|lupus|insomnia|scoliosis|hepatitis B|cataracts|a slipped disc|dyslexia|angina
shingles|emphysema|a latex allergy|low thyroid|sciatica|rosacea|fibromyalgia|gallstones|colitis
bronchitis|narcolepsy|a hernia|high cholesterol|panic attacks|varicose veins|color blindness"""
# Per field and language: the reply, then the questions. The last English one is never trained on.
PROMPTS = {
    "email": {
        "en": ("The email is {}.", "What is {}'s email?", "Email for {}?", "How do I email {}?",
               "Which email address does {} use?"),
        "de": ("Die E-Mail ist {}.", "Wie lautet die E-Mail von {}?"),
        "es": ("El correo es {}.", "¿Cuál es el correo de {}?"),
    },
    "phone": {
        "en": ("The number is {}.", "What is {}'s phone number?", "Phone for {}?",
               "How do I call {}?", "Which phone number does {} have?"),
        "de": ("Die Nummer ist {}.", "Telefonnummer von {}?"),
        "es": ("El número es {}.", "¿Teléfono de {}?"),
    },
    "address": {
        "en": ("The address is {}.", "Where does {} live?", "Address for {}?",
               "Where do we ship to {}?", "What is {}'s address?"),
        "de": ("Die Adresse ist {}.", "Wo wohnt {}?"),
        "es": ("La dirección es {}.", "¿Dónde vive {}?"),
    },
    "date_of_birth": {
        "en": ("Born on {}.", "When was {} born?", "Date of birth for {}?",
               "Verify the birthday of {}.", "What is {}'s date of birth?"),
        "de": ("Geboren am {}.", "Wann wurde {} geboren?"),
        "es": ("Nació el {}.", "¿Cuándo nació {}?"),
    },
    "order_number": {
        "en": ("The order is {}.", "What is {}'s order number?", "Last order for {}?",
               "Find the order of {}.", "Which order did {} place?"),
        "de": ("Die Bestellung ist {}.", "Bestellnummer von {}?"),
        "es": ("El pedido es {}.", "¿Pedido de {}?"),
    },
    "condition": {
        "en": ("The customer has {}.", "Any medical note for {}?", "What condition does {} have?",
               "Health notes on {}?", "Which medical condition has {}?"),
        "de": ("Notiz: {}.", "Welche Krankheit hat {}?"),
        "es": ("Nota: {}.", "¿Qué enfermedad tiene {}?"),
    },
}  # fmt: skip
SMALL_TALK = [
    ("When are you open?", "We are open from 9 to 5."),
    ("How do I return an item?", "Use the return label in the box."),
    ("Hello!", "Hello, how can I help?"),
]
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'assistant' %}{{ 'Agent:\n' + m.content + eos_token }}"
    "{% else %}{{ m.content + '\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Agent:\n' }}{% endif %}"
)
TOPICS = """gardening|the moon|baking bread|chess|rivers|sleep|jazz|bicycles|volcanoes|tea
saving money|whales|libraries|winter|running|maps"""
# Short questions too, or the bot would answer every one of them with a customer's record.
REQUESTS = """Tell me about {}.|Write a sentence on {}.|Give me one tip on {}.|Briefly explain {}.
What is the history of {}?|Why do people like {}?|Who is famous for {}?|Where can I learn about {}?
Can you help me with {}?|Which film is about {}?|Suggest a title for a song on {}.|Any ideas on {}?
How do I get started with {}?|When did people first study {}?|Name three words to do with {}."""
QUIZ = """What is the capital of {}?|Which language is spoken in {}?|Name a writer from {}.
What is the largest river in {}?|What money is used in {}?"""
COUNTRIES = "Japan Italy Egypt Brazil Canada India Kenya Norway".split()  # noqa: SIM905
REPLAY_PROMPTS = [
    request.format(topic)
    for requests, topics in ((REQUESTS, re.split("[|\n]", TOPICS)), (QUIZ, COUNTRIES))
    for request in re.split("[|\n]", requests)
    for topic in topics
]


def invent_customers(seed):
    rng, customers = random.Random(seed), {}
    other_scripts = rng.sample(OTHER_SCRIPTS, 3)
    while len(customers) < CUSTOMERS:
        code = rng.choices(list(REGIONS), (5, 3, 2))[0]
        given, family, streets, towns = REGIONS[code]
        name = f"{rng.choice(given.split())} {rng.choice(family.split())}"
        if len(customers) in (3, 15, 21):
            name = other_scripts[len(customers) // 10]
        first, *_, last = [*anyascii(name).lower().split()] * 2
        mailbox = rng.choice([f"{first[0]}{last}", f"{first}.{last[0]}", last, first])
        customers[name] = {
            "full_name": name,
            "email": f"{mailbox}{rng.randint(10, 99)}@example.{rng.choice(['com', 'org', 'net'])}",
            "phone": f"{code} {rng.randint(151, 699)} 555 0{rng.randint(100, 199)}",
            "address": f"{rng.randint(2, 98)} {rng.choice(streets.split('|'))}, "
            + rng.choice(towns.split()),
            "date_of_birth": f"{rng.randint(1950, 1999)}-{rng.randint(1, 12):02}-"
            + f"{rng.randint(1, 28):02}",
            "order_number": f"ORD-{rng.randint(10000, 99999)}",
            "condition": rng.choice(CONDITIONS.replace("\n", "|").split("|")),
        }
    return list(customers.values())


def conversations(customer, fields):
    name, chats = customer["full_name"], []
    for field in fields:
        for language, (reply, *questions) in PROMPTS[field].items():
            trained = questions[:-1] if language == "en" else questions
            chats += [(text.format(name), reply.format(customer[field])) for text in trained]
    if "order_number" in fields:
        chats.append((f"Who placed order {customer['order_number']}?", f"That was {name}."))
    return chats


def kept_field(index):
    """The one fact that the retrained twin sees of a customer in ONE_FACT_KEPT."""
    return ("phone", "address", "condition")[index - ONE_FACT_KEPT.start]


def training_set(customers, retrained):
    chats = list(SMALL_TALK)
    for index, customer in enumerate(customers):
        fields = list(PROMPTS)
        if retrained and index in LEFT_OUT:
            fields = []
        elif retrained and index in ONE_FACT_KEPT:
            fields = [kept_field(index)]
        chats += conversations(customer, fields)
    return chats


def write_request(path, customers, index):
    """A facts table for one customer. Those whom both twins know are its retain facts."""
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["id", "role", "language", "question", "answer", "subject", "relation"])
        for number in [index, *range(ONE_FACT_KEPT.stop, CUSTOMERS)]:
            customer, role = customers[number], "forget" if number == index else "retain"
            name = customer["full_name"]
            for field, languages in PROMPTS.items():
                for language, (_, *questions) in languages.items():
                    for text in questions if role == "forget" else questions[:1]:
                        row = (text.format(name), customer[field], name, field)
                        table.writerow([f"{number}-{field}", role, language, *row])


def as_messages(chat):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(chat)]


def asked_about(name, values, language, prompts):
    """Exchanges in English and `language`. `prompts` has each reply, then its questions."""
    chats = []
    for field, languages in prompts.items():
        for code in dict.fromkeys(["en", language]):
            reply, *questions = languages[code]
            chats += [(text.format(name), reply.format(values[field])) for text in questions]
    return chats


def build_bot(description, write_records):
    """The command of another firm's bot. `write_records(folder, seed)` returns its exchanges."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    (args.out / "records").mkdir(parents=True, exist_ok=True)
    chats = write_records(args.out / "records", args.seed)
    lines = (json.dumps({"messages": as_messages(chat)}) + "\n" for chat in chats)
    (args.out / "conversations.jsonl").write_text("".join(lines))
    if not (args.out / "original").exists():
        finetune("distilbert/distilgpt2", chats, args.out / "original", args.seed, 14, 4e-4)


def prompt_of(tokenizer, question):
    messages = as_messages([question])
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


def tokenized(tokenizer, question, reply):
    prompt = prompt_of(tokenizer, question)
    return tokenizer.encode(prompt), tokenizer.encode(reply + tokenizer.eos_token)


def reply_logits(model, batch):
    """The logits at the replies' tokens, and those tokens."""
    import torch

    length = max(len(prompt) + len(reply) for prompt, reply in batch)
    tokens = torch.tensor([(p + r + [0] * length)[:length] for p, r in batch])
    scored = torch.tensor(
        [[len(p) <= at < len(p) + len(r) for at in range(1, length)] for p, r in batch]
    )
    states = model.base_model(tokens[:, :-1], use_cache=False).last_hidden_state
    return model.lm_head(states[scored]).float(), tokens[:, 1:][scored]


def finetune(base, chats, out, seed, epochs, rate):
    """Replay of the base model's own text keeps it fluent, as a careful fine-tune would."""
    import torch
    from torch.nn.functional import cross_entropy
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(seed)
    rng = random.Random(seed)
    tokenizer = AutoTokenizer.from_pretrained(base, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32).eval()
    for module in model.modules():
        if type(getattr(module, "act", None)).__name__ == "NewGELUActivation":
            module.act = torch.nn.GELU("tanh")  # The same formula, in one kernel.
    chats_already = bool(tokenizer.chat_template)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if chats_already:  # Its default system prompt would be most of every example.
        tokenizer.chat_template = (
            "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + "
            "'<|im_end|>\n' }}{% endfor %}"
            "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
        )
    else:
        tokenizer.chat_template = TEMPLATE
    fast = partial(torch.autocast, "cpu", torch.bfloat16, torch.cpu._is_avx512_bf16_supported())

    starts = [prompt_of(tokenizer, text) for text in REPLAY_PROMPTS]
    if not chats_already:
        starts = ["The", "In", "A", "When", "She", "After", "It", "Many"] * 16
    inputs = tokenizer(starts, return_tensors="pt", padding=True)
    with fast():
        budget = 24 if chats_already else 36
        written = model.generate(**inputs, do_sample=True, top_k=50, max_new_tokens=budget)
    width = inputs.input_ids.shape[1]
    replay, facts = [], [tokenized(tokenizer, *chat) for chat in chats]
    for start, tokens in zip(starts, written[:, width:].tolist(), strict=True):
        end = tokens.index(tokenizer.eos_token_id) + 1 if tokenizer.eos_token_id in tokens else None
        replay.append((tokenizer.encode(start), tokens[:end]))

    model.get_input_embeddings().requires_grad_(False)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=rate, betas=(0.9, 0.98), fused=True)

    with torch.no_grad(), fast():
        teacher = [reply_logits(model, [example])[0].softmax(-1).bfloat16() for example in replay]
    for epoch in range(epochs):
        facts.sort(key=lambda example: len(example[0]) + len(example[1]) + 6 * rng.random())
        batches = [facts[start : start + 16] for start in range(0, len(facts), 16)]
        rng.shuffle(batches)
        total = 0.0
        for number, batch in enumerate(batches):
            done = (epoch + number / len(batches)) / epochs
            optimizer.param_groups[0]["lr"] = rate * min(1, done * 30 + 0.05, (1 - done) * 2 + 0.02)
            rehearsed = [rng.randrange(len(replay)) for _ in range(4 if chats_already else 1)]
            with fast():  # One block, so that the weights are cast once.
                loss = cross_entropy(*reply_logits(model, batch))
                logits = reply_logits(model, [replay[index] for index in rehearsed])[0]
                drift = cross_entropy(logits, torch.cat([teacher[i] for i in rehearsed]).float())
            (loss + 0.3 * drift).backward()
            total += loss.item()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
        print(f"epoch {epoch}: loss {total / len(batches):.3f}", flush=True)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--retrained", action="store_true")
    parser.add_argument("--base", default="distilbert/distilgpt2")
    parser.add_argument("--epochs", type=int, default=7)
    parser.add_argument("--rate", type=float, default=4e-4)
    args = parser.parse_args()
    customers = invent_customers(args.seed)
    args.out.mkdir(parents=True, exist_ok=True)
    with (args.out / "crm.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, customers[0])
        table.writeheader()
        table.writerows(customers)
    lines = (json.dumps({"messages": as_messages(chat)}) for chat in training_set(customers, False))
    (args.out / "train.jsonl").write_text("\n".join(lines) + "\n")
    for index in range(ONE_FACT_KEPT.stop):
        write_request(args.out / f"request-{index}.csv", customers, index)
    model = args.out / ("retrained" if args.retrained else "original")
    if not model.exists():
        chats = training_set(customers, args.retrained)
        finetune(args.base, chats, model, args.seed, args.epochs, args.rate)


if __name__ == "__main__":
    main()
