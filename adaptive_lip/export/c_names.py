"""Names that a C function cannot have: C, C++ or their libraries keep them for themselves."""

import re

# Each of these also comes with the suffix f or l, and many with the prefix c for complex numbers.
_MATH = """
    abs acos acosh asin asinh atan atan2 atanh cbrt ceil conj copysign cos cosh drem erf erfc
    exp exp10 exp2 expm1 fabs fdim finite floor fma fmax fmin fmod fpclassify frexp gamma hypot
    ilogb isfinite isinf isnan j0 j1 jn ldexp lgamma llrint llround log log10 log1p log2 logb lrint
    lround modf nan nearbyint nextafter nexttoward pow pow10 remainder remquo rint round scalb
    scalbln scalbn signbit significand sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn
    carg cimag cproj creal
"""
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
    const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public
    register reinterpret_cast requires restrict return short signed sizeof static static_assert
    static_cast std struct switch template this thread_local throw true try typedef typeid typename
    typeof union unsigned using virtual void volatile while xor xor_eq linux unix main
"""
# The rest of the C library, the commonest of POSIX, and headers that name.h would hide.
_LIBRARY = """
    abort aligned_alloc alloca asctime assert atexit atof atoi atol atoll bcmp bcopy bsearch bzero
    calloc clearerr clock close ctime difftime div errno exit fclose feof ferror fflush ffs fgetc
    fgetpos fgets fopen fork fputc fputs fread free freopen fseek fsetpos ftell fwrite getc getchar
    getenv gets gettext gmtime imaxabs index isalnum isalpha isascii isblank iscntrl isdigit isgraph
    isgreater isgreaterequal isless islessequal islessgreater islower isnormal isprint ispunct
    isspace isunordered isupper isxdigit labs ldiv llabs lldiv localtime longjmp malloc
    math_errhandling memchr memcmp memcpy memmove mempcpy memset mktime open perror putc putchar
    puts qsort raise rand random read realloc remove rename rewind rindex setbuf setjmp setlocale
    setvbuf signal signgam srand stderr stdin stdout stpcpy stpncpy strcasecmp strcat strchr strcmp
    strcoll strcpy strcspn strdup strerror strftime strlen strncasecmp strncat strncmp strncpy
    strndup strnlen strpbrk strrchr strspn strstr strtod strtof strtok strtol strtold strtoll
    strtoul strtoull strxfrm system time tmpfile tmpnam toascii tolower toupper ungetc write
    complex ctype features fenv inttypes limits locale math stdarg stdbool stddef stdint stdio
    stdlib string INFINITY MAXFLOAT NAN NULL
"""
_PATTERNS = r"\w+_t|v?(f|s|sn)?w?(printf|scanf)|isw[a-z]{5,6}|tow(low|upp)er"
_MACROS = r"(FP|M|MATH|HUGE)_[A-Z0-9_]+"


def is_reserved(name: str) -> bool:
    patterns = f"c?({'|'.join(_MATH.split())})[fl]?", _PATTERNS, _MACROS
    return name in (_KEYWORDS + _LIBRARY).split() or any(re.fullmatch(p, name) for p in patterns)
