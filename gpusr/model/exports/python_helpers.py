"""This module holds the functions with which a Python export reads labels, times and gaps."""

LOOKUPS = {
    "np": r'''
LABELS = {labels}


def spellings(cell):
    """A label's text, and what its other spellings share, such as 1.0 for 1."""
    text = unicodedata.normalize("NFC", str(cell).strip())
    text = re.sub(r"^([-\d]{{10}})[T ]([:\d]{{8}})(\.0+)?$", r"\1 \2", text)
    text = re.sub(r"^([-\d]{{10}}) 00:00:00$|^(-?\d+)\.0$", r"\1\2", text)
    try:
        return text, float(text) if abs(float(text)) < 2**53 else text
    except ValueError:
        return text, text.lower() if text.lower() in ("true", "false") else text


def lookup(X, column, values):
    """The value for each row's label. An unknown label raises KeyError."""
    exact = dict(zip(LABELS[column], values))
    alike = {{spellings(label)[1]: value for label, value in exact.items()}}
    table = (alike if len(alike) == len(exact) else {{}}) | exact
    pairs = map(spellings, X[:, column])
    return np.array([table[text if text in table else shared] for text, shared in pairs])''',
    "torch": '''
# A row holds a label that is a number as it is, and a text as its position here.
LABELS = {labels}


def lookup(X, column, keys, values):
    """The value for each row's label, or NaN."""
    labels, keys = X[:, column].detach().contiguous(), X.new_tensor(keys)
    places = torch.searchsorted(keys, labels).clamp(max=len(keys) - 1)
    return torch.where(keys[places] == labels, X.new_tensor(values)[places], torch.nan)''',
    "jnp": '''
# A row holds a label that is a number as it is, and a text as its position here.
LABELS = {labels}


def lookup(X, column, keys, values):
    """The value for each row's label, or NaN."""
    labels, keys = X[:, column], jnp.array(keys)
    places = jnp.searchsorted(keys, labels).clip(max=len(keys) - 1)
    return jnp.where(keys[places] == labels, jnp.array(values)[places], jnp.nan)''',
}
CELLS = '''


def cells_of(X):
    """X as objects, each of its own column's type."""
    if hasattr(X, "columns"):
        return np.array([[*np.asarray(X[name])] for name in X.columns], object).T
    return np.array([[*row] for row in X], object)'''
ELAPSED = '''


def elapsed(X, column, origin, unit):
    """Each row's time from the origin, or its duration, in units of so many seconds."""
    second = np.timedelta64(1, "s")

    def seconds(cell):
        if origin and "+" not in origin:
            return (np.datetime64(str(cell).strip()) - np.datetime64(origin)) / second
        if origin:
            date = datetime.datetime.fromisoformat
            return (date(str(cell).strip()) - date(origin)).total_seconds()
        if isinstance(cell, datetime.timedelta | np.timedelta64):
            return cell / second
        text = str(cell).strip()
        parts = enumerate(text.removeprefix("-").split(":"))
        return (-1) ** text.startswith("-") * sum(float(part) * 3600 / 60**i for i, part in parts)

    return np.array([seconds(cell) for cell in X[:, column]]) / unit'''
FILLED = '''


def filled(X, column, value, read):
    """The value where the column has a gap, and what `read` gives for the other rows."""
    gaps = ("", "nan", "None", "<NA>", "NaT")
    kept = np.array([str(cell).strip() not in gaps for cell in X[:, column]], bool)
    values = np.full(len(X), value)
    values[kept] = read(X[kept])
    return values'''
