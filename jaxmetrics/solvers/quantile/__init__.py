"""The quantile linear program, solved exactly.

Twice the check loss is `sum |r| + (2 tau - 1) sum r`. A fit is optimal when each row has a dual value, its
residual's sign or anything in [-1, 1] for a zero residual, and these balance: `X'W (dual + 2 tau - 1) = 0`.
"""
