# Records everything that one compilation depended on, and checks later whether any of it has changed.
# It runs for every file, so each module is loaded only when it is needed.
use strict;

# CMake runs each try_compile in a directory with a random name.
my ($random) = readlink('/proc/self/cwd') =~ m{(.*/TryCompile-\w+)$};
sub without_random_directory { $random ? map { s/\Q$random/./gr } @_ : @_ }

sub read_file { local $/; open my $file, '<', $_[0] or return; scalar <$file> }
sub read_directory { opendir my $directory, $_[0] or return; join '/', sort readdir $directory }
sub checksum { require Digest::SHA; Digest::SHA::sha512_base64(@_) }
sub inode { join ' ', (stat $_[0])[0, 1] }
sub identity { require Cwd; -e $_[0] ? (-d _, ' ', -x _, without_random_directory(Cwd::abs_path($_[0]))) : () }

# Most compilations read the same files, so a step caches their checksums, unless their times are too recent to trust.
sub cached_checksum {
  my ($method, $compute, $path) = @_;
  my @status = stat $path or return;
  my $entry = join '.', "/dev/shm/hpcbuild.$method", @status[0, 1, 7, 9, 10];
  readlink($entry) // do {
    my $is_old = $status[10] < time - 1;
    my $sum = $compute->($path);
    symlink $sum, $entry if $is_old;
    $sum;
  };
}
sub sha512 { checksum(-d $_[0] ? read_directory(@_) : read_file(@_)) }
sub cksum { open my $output, '-|', 'cksum', '--', @_; <$output> =~ /^(\d+ \d+)/ ? $1 : rand }  # fast for a large file

sub code {
  my ($variable, $name) = @_;
  my @directories = grep { $_ ne '/hpcbuild/launch' } split /:/, $ENV{$variable};
  map { cached_checksum('cksum', \&cksum, $_) } grep { -f } $name =~ m{/} ? $name : map { "$_/$name" } @directories;
}

# An input is one of these letters and a name. The trace also has - for a path that must stay missing, w for a new
# file, e for a program that is about to be run, and ! for a call that it cannot follow.
my %state_of = (
  'r' => sub { cached_checksum('sha512', \&sha512, @_) },     # a path that was read
  '?' => \&identity,                                          # a path that was examined
  'x' => sub { code('PATH', @_) },                            # a program that was run
  'l' => sub { code('LD_LIBRARY_PATH', @_) },                 # a library that was loaded
  '$' => sub { exists $ENV{ $_[0] } ? "=$ENV{$_[0]}" : () },  # a variable that was read
);
my $virtual = '/(?:dev|proc|sys)/';
# ccache covers PWD, and the programs stand for PATH. The other variables do not affect an object.
my $is_ignored = qr{^.$virtual|^\$(PATH|PWD|MAKEFLAGS|TE?MP(DIR)?|LD_PRELOAD|(CCACHE|HPCBUILD)_.*)$};

sub digest { checksum(map { ("\0$_\0", $state_of{ substr $_, 0, 1 }->(substr $_, 1)) } @_) }

sub is_unchanged {
  my ($found, $missing) = split /\0\0/, $_[0];
  my ($digest, @inputs) = split /\0/, $found;
  !grep(-e, split /\0/, $missing) && $digest eq digest(@inputs);
}

sub any_changed_since {
  my ($marker, @paths) = @_;
  my $second = (stat $marker)[10];
  my @recent = grep { (stat)[10] >= $second } @paths or return;
  require Time::HiRes;
  grep { (Time::HiRes::stat($_))[10] > (Time::HiRes::stat($marker))[10] } @recent;
}

# Returns nothing if the record would be incomplete. The file $start was created just before the compilation.
sub record_inputs {
  my ($trace, $start, $object, $dependency_file) = @_;
  my (%inputs, %missing, @written, @programs);
  # The search for headers makes nine in ten entries a missing path, so those are handled in bulk.
  my $entries = read_file($trace);
  @missing{ $entries =~ m{\0-(?!$virtual)([^\0]*)}g } = ();
  for (split /\0/, $entries =~ s/\0-[^\0]*//gr) {
    return if /^!/;
    if    (s/^w//)            { push @written, $_; $inputs{"r$_"} //= 0 }
    elsif (s/^e//)            { push @programs, $_ }
    elsif ($_ !~ $is_ignored) { $inputs{$_} //= 1 }
  }
  delete @missing{@written};
  delete @inputs{ "?$_", m{(.*)/} ? "r$1" : 'r.' } for @written;  # nvcc lists the directory of its own files
  my @read = map { substr $_, 1 } grep { /^r/ && $inputs{$_} } keys %inputs;
  delete @inputs{ map { "?$_" } @read };

  # A statically linked program leaves no trace. The trace must therefore show each program start, who read each file
  # that the compiler itself lists as a dependency, and who wrote the object.
  return if grep { !$inputs{"x$_"} } @programs;
  my %unlisted = map { -f ? (join(' ', (stat _)[0, 1]) => $_) : () } @read;
  my @listed = map { s/\\ / /gr } split /(?<!\\)\s+/, read_file($dependency_file) =~ s/.*?: //sr;
  my @inodes = grep { $_ } map { inode($_) } @listed;
  return if !@inodes || grep { !$unlisted{$_} } @inodes;
  return if !grep { -e && inode($_) eq inode($object) } @written;
  delete @unlisted{@inodes};

  # A script that wraps the compiler reads its variables without the C library.
  my @words = map { read_file($_) =~ /\w+/g } grep { !/\.h$/ && -T } values %unlisted;
  $inputs{$_} = 1 for grep { !/$is_ignored/ } map { "\$$_" } @words;
  my @inputs = without_random_directory(grep { $inputs{$_} } keys %inputs);
  my $record = join "\0", digest(@inputs), @inputs, '', without_random_directory(keys %missing);
  any_changed_since($start, @read) ? () : $record;  # another job may have rewritten a file after the compiler read it
}

1;
