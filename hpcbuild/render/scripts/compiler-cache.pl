#!/usr/bin/perl
# Compiles one file through ccache, which by itself checks only the files that the preprocessor opened last time.
# - The preprocessor always runs, and its output is part of the key. That covers every file it searched or tested for.
# - An object is not stored if the assembler read a file, as it does for .incbin.
use strict;
my $is_miss = exists $ENV{HPCBUILD_SCRATCH};  # ccache runs this script again, as the compiler's prefix
my @command = @ARGV;
my $is_nvcc = $command[0] =~ /nvcc$/;
my $scratch = $ENV{HPCBUILD_SCRATCH} // "/hpcbuild/launch/scratch.$$";

sub succeeds { system({ $_[0] } @_) == 0 }
sub read_file { local $/; open my $file, '<', $_[0] or return; scalar <$file> }

sub preprocess {
  my @arguments = @command[grep { $command[$_] !~ /^-o(?!ptf|dir)/ && $command[$_ - 1] ne '-o' } 0 .. $#command];
  return succeeds(@arguments, '-E', '-fpch-preprocess', '-o', "$scratch/preprocessed") if !$is_nvcc;
  # nvcc -E shows only one of its passes. It has one for the host and one for each SM, and --dryrun lists them.
  succeeds(@command, '--dryrun') or return;
  my $listing = read_file("$scratch/stderr");
  local $ENV{PATH} = ($listing =~ /^#\$ PATH=(.*)$/m)[0] || $ENV{PATH};
  my @passes = $listing =~ /^#\$ (.* -E .*) -o "[^"]*" *$/mg or return;
  succeeds('sh', '-ec', join "\n", map { "$_ -fpch-preprocess >>$scratch/preprocessed" } @passes);
}

sub compile_with_cache {
  preprocess() or return;
  return if index(read_file("$scratch/preprocessed"), '#pragma GCC pch_preprocess') >= 0;
  local @ENV{qw(HPCBUILD_SCRATCH CCACHE_EXTRAFILES CCACHE_PREFIX)} = ($scratch, "$scratch/preprocessed", $0);
  local $ENV{CCACHE_NAMESPACE} = join ' ', @ENV{qw(CCACHE_NAMESPACE NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS NVCC_CCBIN)};
  my @dependencies = grep({ /^-MM?D$/ } @command) ? () : ('-MD', '-MF', "$scratch/headers.d");
  open STDERR, '>', "$scratch/stderr";
  succeeds('ccache', (map { $_ eq '-MMD' ? '-MD' : $_ } @command), @dependencies);
}

# ccache stores nothing if this fails.
sub compile_on_miss {
  my @flags = ('-Xassembler', "--MD=$scratch/assembler.d");
  succeeds('/hpcbuild/launch/one-job', @command, $is_nvcc ? '-Xcompiler=' . join(',', @flags) : @flags) or return;
  my (undef, @inputs) = split /(?<!\\)\s+|\s*\\\n\s*/, read_file("$scratch/assembler.d") // return;
  # It also lists its own input, which is gone by now, and the source's name, which may have no directory.
  my %is_source = map { join(' ', (stat)[0, 1]) => 1 } grep { /\.(c|cc|cpp|cxx|cu)$/ } @command;
  !grep { /[\\\$]/ || -e && !$is_source{ join ' ', (stat)[0, 1] } } @inputs;
}

exit !compile_on_miss() if $is_miss;
mkdir $scratch;
open my $stderr, '>&', \*STDERR;
open STDERR, '>', "$scratch/stderr";
my $is_compiled = compile_with_cache();
open STDERR, '>&', $stderr;
print STDERR read_file("$scratch/stderr") if $is_compiled;
unlink glob "$scratch/*";
rmdir $scratch;
exit if $is_compiled;
exec '/hpcbuild/launch/one-job', @command;  # it cannot be cached, or it has an error, which this reports
