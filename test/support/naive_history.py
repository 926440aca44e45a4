"""The model that both histories are held to."""


class NaiveHistory:
    """One environment's frames in a list, newest first."""

    def __init__(self, term_sizes, fill):
        self.term_sizes = term_sizes
        self.fill = fill
        self.frames = []

    def insert(self, frame):
        values = iter(frame)
        self.frames.insert(0, [[next(values) for _ in range(size)] for size in self.term_sizes])

    def reset(self):
        self.frames = []

    def term_at(self, term, age):
        if age < len(self.frames):
            return self.frames[age][term]
        if self.frames and self.fill == "first_frame":
            return self.frames[-1][term]
        return [0.0] * self.term_sizes[term]

    def read(self, ages_of_term, layout):
        terms = range(len(self.term_sizes))
        if layout == "term_major":
            return [value for term in terms for age in ages_of_term[term] for value in self.term_at(term, age)]
        stacked = []
        for age in max(ages_of_term, key=len):
            for term in terms:
                if age in ages_of_term[term]:
                    stacked += self.term_at(term, age)
        return stacked
