"""The names and numbers on which the compiler and the runtime must agree.

docs/bundle.md says what each buffer and step holds. CMake turns this file into the C++ header
"names.h", so each line must give one name a plain string or a whole number. Bundles hold these
values for good. A `{}` stands for a scope, which `format` fills in both languages.
"""

TARGET = "target"
DRAFT = "draft"
MEMBER = "ensemble{}"  # of an ensemble, from 1, unless it is the target or the draft

# A decoder's pass. The scope is its role.
TOKENS = "{}.tokens"
WANTED = "{}.wanted"
LOGITS = "{}.logits"
PACKED = "{}.packed"
MEMBERS = "{}.members"
PLACES = "{}.places"

# A slot's attention. The scope is the role for the first slot, and LATER_SLOT for the others.
LATER_SLOT = "{}-{}"
POSITIONS = "{}.positions"
START = "{}.start"
PREFIX = "{}.prefix"
PATHS = "{}.paths"
SOURCES = "{}.sources"
DESTINATION = "{}.destination"
COMPACT = "compact.{}"  # a step
NEW_ROWS = "{}.new"  # of a cache that its graph cannot update in place

# A slot's near caches, which hold only the latest rows, for layers with a sliding window.
BASE = "{}.base"
SHIFT = "{}.shift"
SLIDE = "compact.{}.near"  # a step

# A slot's recurrent layers.
FOLDED = "{}.folded"
TAIL = "{}.tail"
ANCESTORS = "{}.ancestors"
OLDER = "{}.older"
HISTORY = "{}.history"
SAVED = "{}.saved"  # of a state or a table, as it was after the latest prompt

# Drafters that read the target's features.
TARGET_FEATURES = "target.features"
DRAFT_FEATURES = "draft.features"
DRAFT_FOLLOWS = "draft.follows"
DRAFT_STATES = "draft.states"

# An ensemble. The scope is the role of a further member.
MIX = "ensemble.mix"  # a step
UNMIXED = "ensemble.first"
MIXED = "ensemble.mixed"
RING = "{}.ring"
PICKED = "{}.picked"

# Sampling. The scope is PROPOSE or VERIFY.
PROPOSE = "propose"
VERIFY = "verify"
SETTINGS = "{}.settings"
COUNTS = "{}.counts"
DRAFTED = "{}.drafted"
KEYS = "{}.keys"
MASK = "{}.mask"  # a buffer, and the step that reads it; a bundle may lack them
BIAS = "{}.bias"
UNMASKED = "{}.unmasked"
GREEDY = "{}.greedy"  # these three are steps
COUPLED = "{}.coupled"
REJECTION = "{}.rejection"
UNFILTERED = "{}.unfiltered"  # COUPLED with no penalty or filter, which a bundle may lack
WIDE = "{}.wide"  # the scope of these two is one of those steps
FEW = "{}.few"  # it ranks only as many candidates as a node has children; a bundle may lack it

PROPOSE_DAMPING = "propose.damping"
PROPOSE_TOKENS = "propose.tokens"
PROPOSE_CONFIDENCE = "propose.confidence"
PROPOSE_DISTRIBUTION = "propose.distribution"
PROPOSE_KEPT = "propose.kept"
PROPOSE_LOG = "propose.log"  # a round's candidates, then their confidences; only on a GPU

VERIFY_CHILDREN = "verify.children"
VERIFY_TOKENS = "verify.tokens"
VERIFY_DRAWN = "verify.drawn"
VERIFY_UNIFORMS = "verify.uniforms"
VERIFY_DRAFT = "verify.draft"
VERIFY_DRAFTS = "verify.drafts"
VERIFY_RESULT = "verify.result"
VERIFY_CHOSEN = "verify.chosen"
VERIFY_RANKED = "verify.ranked"
VERIFY_LOGPROBS = "verify.logprobs"  # a step, and a buffer that it writes

# The places in a SETTINGS buffer.
SETTING_TEMPERATURE = 0  # 1 when greedy
SETTING_NOISE = 1  # 0 when greedy, else 1
SETTING_TOP_K = 2  # 0 when off
SETTING_TOP_P = 3
SETTING_LOG_MIN_P = 4
SETTING_REPETITION_PENALTY = 5
SETTING_PRESENCE_PENALTY = 6
SETTING_FREQUENCY_PENALTY = 7
SETTINGS_SIZE = 8

# The first value in VERIFY_RESULT.
STATUS_OK = 0
STATUS_TOO_WIDE = 1  # the filters keep more tokens than the quick graph ranks; run the WIDE step
STATUS_NOT_FINITE = 2

KEY_WORDS = 4  # 31-bit words in a key of Gumbel noise: one for the token id, one for each round
MOST_LOGPROBS = 20

# These pass between graphs, so C++ has no use for them.
VERIFY_SCORES, VERIFY_STATUS = "verify.scores", "verify.status"

TEXT_TABLES = "text.tables"  # a file, from which the C++ library reads and writes text
TEXT_FORMAT = 1
PIECES = "draft.pieces"  # a file, for a draft with another tokenizer
