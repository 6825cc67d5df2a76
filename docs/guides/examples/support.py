"""A made-up support bot. PROMPT=long stands in for a change that lengthens its prompt."""

import os

from openai import OpenAI

RULES = "You answer a shop's customers in one sentence."
if os.environ.get("PROMPT") == "long":
    RULES += " Refunds take five days. Parcels leave within two days. Apologise once, and never promise a date."


def answer(question):
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": question}]
    reply = OpenAI().chat.completions.create(model="gpt-5.4", messages=messages, max_completion_tokens=200)
    return reply.choices[0].message.content


if __name__ == "__main__":
    print(answer("Where is my parcel?"))
