"""The chats of bench/speculation.py. A rewrite repeats most of its prompt, and a free chat has nothing to copy."""

LETTER = """\
Dear residents,

The water main under Orchard Street will be replaced between the third of March and the end of April. The old pipe was \
laid in 1931, and it has burst four times in the last two winters. Work will start at the corner of Mill Lane and move \
north by about forty metres a day.

While the trench is open in front of your house, you will not be able to park there. Spaces will be kept for you in \
the yard of the old dairy, which is lit at night and has a gate. Bins will be collected as usual, but please leave \
them at the nearest end of the fence by seven in the morning.

Your water will be turned off twice, for no more than five hours each time. We will put a card through your door two \
days before. When the supply comes back it may look cloudy or brown. Let the cold tap in the kitchen run until it is \
clear, and do not use the washing machine before that.

If someone in your home depends on a steady supply for medical reasons, tell the site office as soon as you can, and \
we will bring bottled water to your door. The office is in the green cabin beside the bus stop, and it is open from \
eight until four on weekdays.

When the new pipe has been tested, the whole street will get a new surface, and the three lime trees that had to be \
moved will be planted again. We are sorry for the noise and the dust, and we thank you for your patience.
"""

PROGRAM = '''\
import csv
from collections import defaultdict


def read_orders(path):
    """Reads the orders of a file, and skips those that were cancelled."""
    orders = []
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            if row["status"] == "cancelled":
                continue
            orders.append((row["customer"], int(row["count"]), float(row["price"])))
    return orders


def totals_by_customer(orders):
    totals = defaultdict(float)
    for customer, count, price in orders:
        totals[customer] += count * price
    return dict(totals)


def best_customers(totals, limit=10):
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    return ranked[:limit]


def print_report(path):
    totals = totals_by_customer(read_orders(path))
    for place, (customer, total) in enumerate(best_customers(totals), start=1):
        print(f"{place:2}. {customer:30} {total:10.2f}")
    print(f"{len(totals)} customers spent {sum(totals.values()):.2f} in all")
'''

MISSPELT_LETTER = LETTER.replace("replaced", "replased").replace("usual", "usuall").replace("patience", "patiense")

REWRITES = {
    "text: spelling": f"Correct the spelling mistakes in this letter, and write all of it again.\n\n{MISSPELT_LETTER}",
    "text: a name": f"{LETTER}\nRepeat the letter above word for word, but write Station Road for Orchard Street.",
    "code: a name": f"```python\n{PROGRAM}```\nRename the function read_orders to load_orders. Give the whole program.",
    "code: type hints": f"Add type hints to this code, and change nothing else.\n\n```python\n{PROGRAM}```",
}

FREE_CHATS = {
    "chat: science": "Why is the sky blue, and why are sunsets red?",
    "chat: story": "Write a short story about a lighthouse keeper who finds a map.",
    "chat: advice": "I am moving to a new city next month. How can I make friends there?",
    "chat: history": "Explain how the printing press changed Europe.",
}
