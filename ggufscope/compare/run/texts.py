"""The texts that a run uses: prose for the model, and samples for the tokenizers."""

from typing import Literal

Category = Literal["ordinary", "script", "rare"]
"""`script` counts as ordinary only for a vocabulary that was made for that script."""

# Recordings and published figures depend on this text. Do not edit it.
PROSE = """\
The ferry left the harbour at ten past six, and by the time it had cleared the breakwater the rain \
had stopped. There were 43 passengers on board, most of them on their way to work. A woman near \
the window was reading a report on the price of wheat, which had risen by 12.5% since March. "It's \
the drought," she said to nobody in particular. "They won't get half of last year's crop."

def mean(values):
    if not values:
        raise ValueError("no values")
    return sum(values) / len(values)

Water expands when it freezes, which is why ice floats and why pipes burst in winter. In a lake, \
the coldest water rises to the surface, so the ice forms at the top and shelters the fish below. \
If it sank, many lakes would freeze solid from the bottom up, and little could live in them.

Question: A train travels 180 km in two hours and fifteen minutes. What is its average speed?
Answer: Two hours and fifteen minutes is 2.25 hours, and 180 divided by 2.25 is 80. The train \
travels at 80 km per hour.

To make a simple loaf, mix 500 grams of flour with a teaspoon of salt, a packet of dried yeast and \
about 350 ml of warm water. Knead the dough for ten minutes, until it is smooth, then cover it and \
leave it in a warm place until it has doubled in size. Shape it, let it rise again, and bake it in \
a hot oven for half an hour. The bread is done when it sounds hollow if you tap the base.

Le marché ouvre à sept heures, et les premiers clients arrivent avant le soleil. Der Zug nach \
München fährt heute von einem anderen Gleis ab. La biblioteca cierra los domingos por la tarde.

Before the printing press, every book in Europe had to be copied by hand, and a single volume \
could take a scribe the better part of a year. Books were so valuable that libraries chained them \
to the shelves. Within fifty years of the first printed Bible, presses were at work in more than \
two hundred towns, and the price of a book had fallen so far that a merchant or a country priest \
could own several. Spelling, which had varied from one valley to the next, slowly began to settle.

SELECT name, COUNT(*) AS orders FROM customers JOIN sales ON sales.customer_id = customers.id \
WHERE sales.year = 2021 GROUP BY name ORDER BY orders DESC LIMIT 10;

Thank you for your letter of 14 June. We are sorry to hear that the table arrived with a broken \
leg, and we would be glad to replace it at no cost to you. Our driver will be in your area next \
Tuesday between nine and one. If that does not suit you, please let us know, and we will find \
another day. There is no need to keep the packaging.

A hash table stores each item in a slot that is worked out from its key, so that finding the item \
again takes about the same time however many there are. Two keys may lead to the same slot. The \
table then either keeps a short list in that slot or looks for the next free one. As it fills up, \
such collisions become more common, and at some point it pays to move everything into a table of \
twice the size.

The old man did not answer at once. He turned the key over in his hand, as though he had never \
seen it before, and then he laid it on the table between them. Outside, a dog was barking at the \
carts. "Your mother gave me that," he said at last, "on the night before she went away. She told \
me that you would come for it, and I did not believe her." The girl looked at the key, but she did \
not pick it up.

{"city": "Lisbon", "population": 545000, "coastal": true, "districts": ["Alfama", "Belém"]}

The heart has four chambers. Blood that has given up its oxygen enters the right atrium, passes \
into the right ventricle, and is pumped to the lungs. It comes back to the left atrium, and the \
left ventricle, whose wall is the thickest of the four, sends it out to the rest of the body. \
Valves between the chambers keep it from flowing backwards, and their closing makes the sound that \
a doctor hears through a stethoscope.

The council voted on Monday, by seven votes to four, to close the bridge to cars for a trial \
period of six months. Shop owners on the east bank say that they will lose trade, while parents at \
the two nearby schools have welcomed the plan. Buses, bicycles and emergency vehicles will still \
be allowed to cross. A final decision is expected in the spring, once the traffic has been counted.

for (int i = 0; i < n; i++) {
    if (a[i] > best) {
        best = a[i];
    }
}

Suppose that there were only finitely many prime numbers. Multiply them all together and add one. \
The result leaves a remainder of one when it is divided by any prime on the list, so either it is \
itself a prime or it has a prime factor that the list left out. In both cases the list was not \
complete, and so there must be infinitely many primes.

Most of the birds that nest on these cliffs spend the winter far out at sea, and come to land only \
to breed. They return to the same ledge, and usually to the same mate, year after year. The single \
egg is pointed at one end, and the parents take turns to keep it warm. Three weeks after hatching, \
and before it can fly, the chick jumps from the ledge and follows its father out to open water.
"""

_ORDINARY = (
    "Hello world",
    "The quick brown fox doesn't jump; it's asleep, and we'll wait. I'VE SEEN IT, haven't you?",
    'Well... that\'s (almost) it: a well-known, so-called "fix"!? Yes/no & maybe.',
    "It cost $1,299.99 in 2024, or 7% more than 1214.95; call 555-0142 by 10:45.",
    "1 12 123 1234 12345 123456 1234567890 3.14159 -0.5 1e-6 0xFF 2nd x86_64",
    "One  two   three    four. Two spaces.  Then more.",
    "First line\nsecond line\n\nnew paragraph\n\n\nafter two blank lines",
    "name\tvalue\nwidth\t64\r\nheight\t32",
    "def area(self, r):\n    if r <= 0:\n        return None\n    return 3.14 * r ** 2  # m^2",
    'if (a[i] != b->next && !done) {\n\tprintf("%d\\n", i++);\n}',
    'getUserName snake_case_name HTTPServer {"key": [1, 2], "ok": true} <a href="#">link</a>',
    "See https://example.com/a/b?x=1&y=2 or write to someone@example.com.",
    "# Title\n\n- **bold** and `code`\n1. first\n\n| a | b |\n|---|---|",
    "Café déjà vu, naïve façade. Über die Straße. El niño está aquí. São João",
    "It’s “quoted” – and then — a dash",
)
_SCRIPTS = (
    "Сегодня хорошая погода, и мы идём гулять в парк.",
    "Σήμερα ο καιρός είναι καλός και πάμε στη θάλασσα.",
    "今天天气很好，我们一起去公园散步。",
    "今日は天気がいいので、公園を散歩します。",
    "오늘은 날씨가 좋아서 공원에 산책하러 갑니다.",
    "الطقس جميل اليوم ونحن ذاهبون إلى الحديقة.",
    "מזג האוויר יפה היום ואנחנו הולכים לפארק.",
    "आज मौसम अच्छा है और हम पार्क में घूमने जा रहे हैं।",
    "วันนี้อากาศดีและเราจะไปเดินเล่นที่สวน",
    "Hôm nay trời đẹp và chúng tôi đi dạo trong công viên.",
)
_RARE = (
    " a space first",
    "   three spaces first",
    "a space last ",
    "\n\nblank lines first and last\n\n",
    "wide" + " " * 40 + "gap \t \n \n end",
    "smile 🙂 family 👨\u200d👩\u200d👧 flag 🇵🇹 heart ❤\ufe0f",
    "combining e\u0301 a\u0308 and ligature ﬁ ｆｕｌｌ ½ x² ™ …",
    "no\u00a0break thin\u2009space zero\u200bwidth soft\u00adhyphen wide\u3000space",
    "bell\x07 escape\x1b[0m delete\x7f replacement\ufffd",
    "İstanbul ǅ ß ẞ ∑ ≤ € ٣٤٥ 𝔘𝔫𝔦 𠜎",
    "a" * 120 + " " + "=" * 70 + " '''''' !!!!!!",
)

SAMPLES: dict[str, Category] = {
    **dict.fromkeys(_ORDINARY, "ordinary"),
    **dict.fromkeys(_SCRIPTS, "script"),
    **dict.fromkeys(_RARE, "rare"),
}

SHORT_INPUTS = (
    "What is the capital of Portugal?",
    "Bees carry pollen from one flower to the next, and so most fruit depends on them.",
    "def add(a, b): return a + b",
)
"""Run after the prose by embedding models and rerankers, which give one output for a text."""
